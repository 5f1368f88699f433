import pytest

from segkit.core.errors import InputError
from segkit.data.custom.class_list import Entry, read_class_list

NAMES = [Entry("no"), Entry("Traffic light"), Entry("null")]
VALUES = [Entry("no", 0), Entry("Traffic light", 1), Entry("null", 5)]
COLORS = [Entry("no", None, (0, 0, 0)), Entry("Traffic light", None, (255, 16, 1)), Entry("null", None, (1, 2, 3))]


def read(tmp_path, text):
    (tmp_path / "classes.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_class_list(tmp_path / "classes.txt")


@pytest.mark.parametrize(
    "dress", ["{}", "\ufeff{}\r\n\r\n", "My classes\n{}", "Harbour survey 2024\n\n{}", "# note\n\n{}"]
)
@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("no\nTraffic light\nnull", NAMES),
        ("NAME\nno \n Traffic light\nnull;;", NAMES),
        ("Pixel Value, Class\n0, no\n1, Traffic light\n5, null", VALUES),
        ('CLASS;PIXEL_VALUE;note\n"no";0;x\n;;\nTraffic light;1.0;\nnull;5', VALUES),
        ("0\tno\n1\tTraffic light\n5\tnull", VALUES),
        ("0: no\n1: Traffic light\n\n5: null", VALUES),
        ("Name,R,G,B,group\nno,0,0,0,7\nTraffic light,255,16,1,7\nnull,1,2,3,8", COLORS),
        ("b;g;r;name\n0;0;0;no\n1;16;255;Traffic light\n3;2;1;null", COLORS),
        ("no, 0, 0, 0\r\nTraffic light, 255, 16, 1\r\nnull, 1, 2, 3", COLORS),
        ("label,colour\nno,#000000\nTraffic light,#FF1001\nnull,#010203", COLORS),
        ("no :\t0, 0, 0\nTraffic light: 255 16 1 :\nnull:1,2,3", COLORS),
        ("no = 0\nTraffic light\t: 1\nnull=5", VALUES),
        ("0 0 0\tno\n255 16 1\t\tTraffic light\n1 2 3\tnull", COLORS),
        ("# label:color_rgb:parts:actions\nno:0,0,0::\nTraffic light:255,16,1::\nnull:1,2,3::", COLORS),
    ],
)
def test_lists_as_people_save_them(tmp_path, dress, text, entries):
    assert read(tmp_path, dress.format(text)) == entries


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,r,g,b\na,0,0,0\nb,300,0,0", "line 3"),
        ("name,r,g,b\na,0,0,0\nb,1,2", "line 3"),
        ("0,a\n1,b\nc", "line 3"),
        ("0,a\n0,b", "value 0 to several classes"),
        ("a:0,0::\nb:1,1,1::\nc:2,2,2::", "line 1"),
        *((f"a:{color}::\nb:1,1,1::\nc:2,2,2::", "line 1") for color in ("0,x,0", "x,y,z", "black", "")),
        ("# label:color_rgb:parts:actions\na:0,O,0::\nb:1,1,1::", "line 2"),
        ("a:0,x,0\nb:1,1,1\nc:2,2,2", "line 1"),
        ("a,0,x,0\nb,1,1,1\nc,2,2,2", "line 1"),
        ("0 x 0 a\n1 1 1 b\n2 2 2 c", "line 1"),
        pytest.param("a\n" + "b" * 200_000, "line 2, is over the limit of 10,000 characters", id="long line"),
        pytest.param("value,name\n-" + "9" * 400 + ",a", "line 2", id="long number"),
        ("value,name\n#N/A,a\n1,b", "line 2"),
        ("name,r,g,b", "line 2"),
        ("r,g,b\n0,0,0\n1,1,1", "no column of names"),
        ("\n\n", "lists no class"),
        ("a\nb".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_list_names_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"classes\.txt.*{message}"):
        read(tmp_path, text)
