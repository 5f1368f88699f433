"""Whether a run has a teacher, which one, and which images it labels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from segkit.config import Config, override
from segkit.core.errors import InputError
from segkit.core.resize import Size
from segkit.core.spec import ModelSpec
from segkit.data.check import Findings
from segkit.data.sample import Sample
from segkit.data.unlabelled import Inspected, usable_unlabelled
from segkit.inference.locate import locate_on_each_machine
from segkit.io.files import digest_file
from segkit.models.running import Model
from segkit.runtime.console import say
from segkit.runtime.device import Hardware
from segkit.training.earlier_models import before_held_out, scored_marks
from segkit.training.teacher import Teacher, given_teacher, own_teacher


@dataclass(frozen=True)
class Teaching:
    samples: list[Sample]
    sizes: dict[str, Size]
    """Of each image, by its key."""
    contents: list[str]
    """Hashes of the teacher and of those images."""
    teachers: Callable[[Model], tuple[Teacher, Teacher]]
    """Given the student's running average: the teacher while the held-out images score the run, and afterwards."""


def locate_teacher(config: Config) -> Path | None:
    teacher = config.teacher
    return locate_on_each_machine(teacher.model) if teacher.model and not teacher.is_self else None


def with_teacher_settled(config: Config, findings: Findings, given: Path | None) -> tuple[Config, list[Inspected]]:
    """The config with its teacher named in full, and the unlabelled images that it will use."""
    if given and (named := Path(str(config.teacher.model)).expanduser()).exists():  # and so not a zoo name
        config = override(config, {"teacher.model": str(named.absolute())})
    if config.data.unlabelled and not config.teacher.model:
        config = override(config, {"teacher.model": "self"})
    if not config.teacher.model:
        return config, []
    unlabelled = usable_unlabelled(config.data, findings.dataset, findings.bands)
    if config.teacher.is_self and not unlabelled:
        raise InputError(
            "There are no unlabelled images for the model to teach itself on. Put some in the dataset's unlabelled/ "
            "folder, give their folder with data.unlabelled, or leave out --teacher and that key."
        )
    if config.teacher.is_self and not config.train.ema:
        raise InputError("A model teaches itself with its running average, and train.ema is 0. Set train.ema=0.99.")
    return config, unlabelled


def plan_teaching(
    config: Config,
    findings: Findings,
    unlabelled: list[Inspected],
    given: Path | None,
    student: ModelSpec,
    hardware: Hardware,
) -> Teaching | None:
    if not config.teacher.model:
        return None
    pool = unlabelled or _training_images(config, findings)
    kind = "unlabelled" if unlabelled else "training"
    say(f"{given or 'The running average of the model'} teaches on the {len(pool):,} {kind} images.")
    samples = [found.sample for found in pool]
    sizes = {found.sample.key: found.image.size for found in pool}
    contents = [found.image.content for found in pool]
    if not given:

        def itself(average: Model) -> tuple[Teacher, Teacher]:
            teacher = own_teacher(average, len(student.labels), config, hardware)
            return teacher, teacher

        return Teaching(samples, sizes, contents, itself)

    unspoilt = before_held_out(given, scored_marks(findings), "--teacher")
    whole = given_teacher(given, student, config, hardware)
    while_scored = whole if unspoilt == given else given_teacher(unspoilt, student, config, hardware)
    return Teaching(samples, sizes, [digest_file(given), *contents], lambda _: (while_scored, whole))


def _training_images(config: Config, findings: Findings) -> list[Inspected]:
    split = config.data.train_split
    images = findings.surveys[split].images
    return [Inspected(sample, images[sample.key]) for sample in findings.dataset.samples(split)]
