import numpy as np
import pytest

from segkit.core.labels import LabelSpace
from segkit.views import fonts
from segkit.views.drawing import legend
from segkit.views.report.charts import tick_label


@pytest.fixture(autouse=True)
def forget_fonts():
    fonts._font_file.cache_clear()
    yield
    fonts._font_file.cache_clear()


def drawn(*names):
    return legend(LabelSpace.of(names), range(len(names)), 900)


def test_a_name_that_no_font_can_draw_becomes_its_number(monkeypatch):
    monkeypatch.setattr(fonts, "_system_fonts", list)
    assert np.array_equal(drawn("road", "道路", "도로", "सड़क"), drawn("road", "class 1", "class 2", "class 3"))


def test_a_system_font_with_the_glyphs_is_used(monkeypatch, tmp_path):
    (tmp_path / "damaged.ttf").write_bytes(b"no font")
    # Of the fonts that come with matplotlib, only STIX has this kana.
    without, with_kana = (fonts._bundled_font().with_name(name) for name in ("DejaVuSerif.ttf", "STIXGeneral.ttf"))
    monkeypatch.setattr(fonts, "_system_fonts", lambda: [tmp_path / "damaged.ttf", without, with_kana])
    assert fonts.font_for("の a", 12).path == with_kana
    assert not np.array_equal(drawn("の a"), drawn("class 0"))


def test_a_charts_labels_are_cut_to_one_width():
    assert [tick_label(name) for name in ("a\nb", "a" * 30, "道" * 30)] == ["a b", "a" * 22, "道" * 11]


def test_european_names_need_no_search(monkeypatch):
    monkeypatch.setattr(fonts, "_system_fonts", lambda: pytest.fail("searched"))
    assert all(map(fonts.can_draw, ["road", "Straße étroite", "дорога", "δρόμος"]))
