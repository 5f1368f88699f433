"""What `predict` has to do for each input: which pictures it should have, and what is at their paths."""

import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.inference.file_memo import FileMemo
from segkit.inference.media import KINDS, Medium, extent_of
from segkit.inference.outputs import WRITABLE, Output, State, hash_input, origin_for
from segkit.inference.rescaling import Rescale
from segkit.io.camera import camera_number
from segkit.io.files import aside_of, digest, numbered_paths, output_names
from segkit.io.geotiff import GeoTiff
from segkit.io.missing_packages import naming_missing_packages
from segkit.io.provenance import origin_of
from segkit.runtime.threads import map_ahead


@dataclass
class Job:
    image: Path
    """The input, of any medium."""
    medium: Medium = Medium.IMAGE
    extent: int | None = 1
    """What `extent_of` says."""
    input_hash: str = ""
    states: dict[Output, State] = field(default_factory=dict)
    rescale: Rescale = field(default_factory=Rescale)
    """The scale that was chosen for it."""
    error: InputError | None = None
    """Why the input cannot be read, or does not fit the model."""

    def outputs(self, *states: State) -> list[Output]:
        return [output for output, state in self.states.items() if state in states]

    def pending(self) -> dict[str, Output]:
        """By kind."""
        if self.outputs(State.OTHER_INPUT):  # or one name would stand for the results of two images
            return {}
        return {output.origin.kind: output for output in self.outputs(*WRITABLE, State.RELEASE_0_1)}

    def up_to_date(self) -> list[Output]:
        """This model's results, corrected or not."""
        corrected = self.outputs(State.CORRECTED)
        still_current = [output for output in corrected if output.has_same_sources(origin_of(output.path))]
        return self.outputs(State.CURRENT) + still_current

    def is_finished(self) -> bool:
        return not self.error and all(state in (State.CURRENT, State.CORRECTED) for state in self.states.values())

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        """A bad input is named at the end, and does not stop the others."""
        try:
            with naming_missing_packages(self.image):
                yield
        except InputError as error:
            self.error = error

    @contextmanager
    def writing_aside(self, outputs: Collection[Output], labels: LabelSpace) -> Iterator[dict[str, Path]]:
        """A hidden path for each output, by kind. If the `with` ends well, what is there takes the output's place."""
        with ExitStack() as stack:
            asides = {output.origin.kind: stack.enter_context(aside_of(output.path)) for output in outputs}
            yield asides
            for output in outputs:
                self.states[output] = output.adopt(asides[output.origin.kind], labels)


@dataclass(frozen=True)
class Planner:
    out: Path
    kinds: Collection[str]
    """Those asked for."""
    has_frame_masks: bool
    """Whether a video gets masks too."""
    settings_hash: str
    memo: FileMemo

    def plan(self, inputs: list[Path]) -> list[Job]:
        jobs = list(map_ahead(self._identify, inputs))
        names = self._names(jobs)
        return list(map_ahead(lambda job: self._add_outputs(job, names[job.image]), jobs))

    def _identify(self, path: Path) -> Job:
        job = Job(path)
        if camera_number(path) is not None:
            return replace(job, medium=Medium.VIDEO, extent=None, input_hash=digest([str(time.time_ns())]))
        with job.failing_alone():
            job.input_hash = hash_input(path, self.memo)
            job.medium = Medium.of(path)
            job.extent = extent_of(path, job.medium)
            if job.medium is Medium.SCENE:
                with GeoTiff(path) as scene:  # a file beside it may give its place
                    job.input_hash = digest([job.input_hash, str(scene.grid.crs), repr(scene.grid.transform)])
        return job

    def _names(self, jobs: list[Job]) -> dict[Path, str]:
        """A phone puts IMG_1.mov beside IMG_1.jpg. Their results differ in extension, so both keep their name."""
        names: dict[Path, str] = {}
        for left_out in (Medium.IMAGE, Medium.VIDEO):
            paths = [job.image for job in jobs if job.medium is not left_out]
            names |= dict(zip(paths, output_names(paths), strict=True))
        for job in jobs:
            if (number := camera_number(job.image)) is not None:
                names[job.image] = self._recording_name(number)
        return names

    def _recording_name(self, camera: int) -> str:
        """A recording cannot be made again, so it never takes the place of another."""
        names = (path.name for path in numbered_paths(Path(f"camera{camera}-{time.strftime('%Y%m%d-%H%M%S')}")))
        return next(name for name in names if not any(self.out.glob(f"*/{name}.*")))

    def _add_outputs(self, job: Job, name: str) -> Job:
        if job.error:
            return job
        is_camera = camera_number(job.image) is not None
        common = origin_for(Path(name) if is_camera else job.image, job.input_hash, self.out, self.settings_hash)
        asked = set(self.kinds)
        if job.medium is Medium.VIDEO and not self.has_frame_masks:
            asked.discard("masks")
        for kind in KINDS:
            path = self.out / kind / (name + job.medium.suffix(kind))
            output = Output(job.image, path, replace(common, kind=kind), self.memo)
            state = output.state()
            # A picture that an earlier command asked for is refreshed too, or it would pass for the new model's.
            if kind in asked or state not in (State.MISSING, State.FOREIGN):
                job.states[output] = state
        return job
