"""The files that a command writes: checked before the work, and written after it."""

from dataclasses import dataclass
from pathlib import Path

from rocmfix import files
from rocmfix.errors import InputError
from rocmfix.findings import WrittenFile
from rocmfix.graph import save, stated_ranges
from rocmfix.graph.model import Model
from rocmfix.inputs.request import Request
from rocmfix.passes.draft import Draft


@dataclass(frozen=True)
class Destination:
    model: Path
    force: bool
    tail: Path | None = None
    program: Path | None = None

    def check(self, request: Request) -> None:
        paths = [each for each in (self.model, self.tail, self.program) if each]
        if len({each.absolute() for each in paths}) < len(paths):
            raise InputError("--save-mxr needs a name of its own, other than the model's")
        for path in paths:
            files.check_writable(path, force=self.force, protected=request.protected)

    def write(self, draft: Draft, tail: Model | None = None, program: bytes | None = None) -> tuple[WrittenFile, ...]:
        written, request = [], draft.request
        for model, path in ((draft.model, self.model), (tail, self.tail)):
            if model and path:
                request.settings.progress(f"writing {path}")
                main, *weights = save.save(_with_its_ranges(model), path, force=self.force, protected=request.protected)
                written.append(WrittenFile(path=str(main), role="model" if path is self.model else "tail"))
                written += [WrittenFile(path=str(each), role="weights") for each in weights]
        if program and self.program:
            with files.atomic_write(self.program) as stream:
                stream.write(program)
            written.append(WrittenFile(path=str(self.program), role="mxr"))
        return tuple(written)


def _with_its_ranges(model: Model) -> Model:
    if not model.value_ranges:
        return model
    proto = model.copy_proto()
    stated_ranges.record(proto, model)
    return model.derive(proto)
