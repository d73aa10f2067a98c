"""Each command's arguments and help. Its flags come from its options, and its work is a function of the API."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import rocmfix
from rocmfix.cli.console import finish, watched
from rocmfix.cli.flags import Keywords, option, with_flags
from rocmfix.errors import InputError
from rocmfix.inputs import options
from rocmfix.inputs.flags import Flag
from rocmfix.inputs.settings import COMMON, InstallOptions


def _format_option(*allowed: str) -> Any:
    def checked(chosen: str) -> str:
        if chosen not in allowed:
            raise InputError(f"--format must be one of {', '.join(allowed)}, not {chosen!r}")
        return chosen

    return option(Flag(f"--format {'|'.join(allowed)}", "The report's form, on stdout.", COMMON), callback=checked)


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.", readable=False)]
OutputFile = Annotated[Path, option(Flag("--output -o FILE", "The file to write.", COMMON), readable=False)]
OutputFolder = Annotated[
    Path, option(Flag("--output -o DIR", "The folder to write; with --via, the file.", COMMON), readable=False)
]
ReportFormat = Annotated[str, _format_option("text", "json", "markdown", "sarif", "html")]
PlainFormat = Annotated[str, _format_option("text", "json")]
Verbose = Annotated[bool, option(Flag("--verbose -v", "Print a line on stderr for each compile and run.", COMMON))]


def _report(work: "Callable[..., rocmfix.Report]", form: str, verbose: bool) -> None:
    with watched(verbose) as display:
        report = work(**display)
    finish(report, form)


@with_flags(options.CheckOptions)
def check(
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="ONNX files, folders of them, or a bundle.", readable=False)
    ],
    keywords: Keywords,
    form: ReportFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Say whether a model works on MIGraphX, and if not, why.

    It names every node that fails.

    \b
    Examples:
      rocmfix check model.onnx --shape x=1,3,640,640
      rocmfix check model.onnx --inputs sample.npz --rocm 6.2
      rocmfix check exports/ --no-compare --jobs 4 --format sarif
      rocmfix check report.zip
    """
    _report(partial(rocmfix.check, models if len(models) > 1 else models[0], **keywords), form, verbose)


@with_flags(options.DeployOptions)
def deploy(
    model: ModelFile, output: OutputFolder, keywords: Keywords, form: ReportFormat = "text", verbose: Verbose = False
) -> None:
    """Write a package that runs, with the most on the GPU.

    It chooses the sizes that you leave open, and repairs the model. What MIGraphX still cannot do runs on ONNX Runtime.

    \b
    Examples:
      rocmfix deploy model.onnx -o package
      rocmfix deploy model.onnx --shape x=1,3,640,640 -o package
      rocmfix deploy model.onnx --dim batch=1 --dim sequence_length=1..64 -o package
      rocmfix deploy model.onnx --dim batch=1,4,16 -o package
      rocmfix deploy model.onnx --via onnxruntime --python app/bin/python -o model.rocm.onnx
    """
    _report(partial(rocmfix.deploy, model, output, **keywords), form, verbose)


@with_flags(options.FreezeOptions)
def freeze(
    model: ModelFile, output: OutputFile, keywords: Keywords, form: ReportFormat = "text", verbose: Verbose = False
) -> None:
    """Write the model with fixed shapes, and check it again.

    The result is verified against the original.

    \b
    Examples:
      rocmfix freeze model.onnx --shape x=1,640,84 -o model.static.onnx
      rocmfix freeze model.onnx --dim batch=1,4,8 -o model.static.onnx
      rocmfix freeze model.onnx --dim sequence_length=1..64 -o model.bounded.onnx
      rocmfix freeze detector.onnx --outputs boxes scores -o head.onnx
    """
    _report(partial(rocmfix.freeze, model, output, **keywords), form, verbose)


@with_flags(options.FixOptions)
def fix(
    model: ModelFile, output: OutputFile, keywords: Keywords, form: ReportFormat = "text", verbose: Verbose = False
) -> None:
    """Repair what MIGraphX gets wrong, and prove the result.

    It freezes the model first.

    \b
    Examples:
      rocmfix fix model.onnx --shape x=1,3,640,640 -o model.fixed.onnx
      rocmfix fix model.onnx --inputs sample.npz --rocm 6.2 -o model.fixed.onnx
      rocmfix fix model.onnx --keep-dynamic -o model.fixed.onnx
    """
    _report(partial(rocmfix.fix, model, output, **keywords), form, verbose)


@with_flags(options.RunOptions)
def run(
    package: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `deploy` wrote.", readable=False)],
    output: OutputFile,
    keywords: Keywords,
    form: PlainFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Run a package, and write its outputs to an .npz file.

    \b
    Example:
      rocmfix run package --inputs inputs.npz -o outputs.npz
    """
    from rocmfix import api
    from rocmfix.report.escape import printable

    with watched(verbose) as display:
        report = api.run(package, output, options.RunOptions(**keywords, **display))
    for note in report.notes:
        print(f"warning: {printable(note)}", file=sys.stderr)
    finish(replace(report, notes=()) if form == "text" else report, form)


@with_flags(options.BundleOptions)
def bundle(
    model: ModelFile, output: OutputFile, keywords: Keywords, form: ReportFormat = "text", verbose: Verbose = False
) -> None:
    """Pack a bug report with a minimal reproducer. Nothing is uploaded.

    By default it holds no weights, samples, paths, or user or host names.

    \b
    Examples:
      rocmfix bundle model.onnx -o report.zip
      rocmfix bundle model.onnx --shape x=1,3,640,640 --anonymize -o report.zip
    """
    _report(partial(rocmfix.bundle, model, output, **keywords), form, verbose)


@with_flags(options.ExplainOptions)
def explain(
    keywords: Keywords,
    subject: Annotated[
        str | None, typer.Argument(metavar="[CODE|LOG]", help="A rule's code, a log file, or - for standard input.")
    ] = None,
    model: Annotated[Path | None, option(Flag("--model FILE", "The model that the log is about.", COMMON))] = None,
    form: PlainFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Show a rule's page, or what a crash log means.

    The log may come from another machine. rocmfix says whose problem it is, quotes the line that matters, and gives
    the next command.

    \b
    Examples:
      rocmfix explain                       # list the rules
      rocmfix explain empty-concat-input
      docker logs server 2>&1 | rocmfix explain -
      rocmfix explain crash.log --model model.onnx
    """
    from rocmfix import api
    from rocmfix.report import crash_log, rules
    from rocmfix.rules.rule import Rule

    if subject is None:
        rules.write_index(form, sys.stdout)
        return
    with watched(verbose) as display:
        result = api.explain(subject, model, options.ExplainOptions(**keywords, **display))
    if isinstance(result, Rule):
        rules.write_rule(result, form, sys.stdout)
    else:
        crash_log.write_log(result.log, form, sys.stdout, result.next_steps, result.report)


@with_flags(options.InspectOptions)
def inspect(model: ModelFile, keywords: Keywords, form: PlainFormat = "text") -> None:
    """Show a model's inputs, outputs, dimensions and operators.

    It also shows the shapes that depend on data.

    \b
    Examples:
      rocmfix inspect model.onnx
      rocmfix inspect model.onnx --rocm 6.2 --format json
    """
    from rocmfix import api
    from rocmfix.report.overview import write_overview

    write_overview(api.inspect(model, options.InspectOptions(**keywords)), form, sys.stdout)


@with_flags(options.RenameOptions)
def rename_dims(model: ModelFile, output: OutputFile, keywords: Keywords, form: ReportFormat = "text") -> None:
    """Give axes that wrongly share a name their own. The model stays dynamic.

    \b
    Examples:
      rocmfix rename-dims model.onnx --shape p3=1,2,32,32 --shape p4=1,2,16,16 -o renamed.onnx
      rocmfix rename-dims model.onnx --rename p4:2=height4 --rename p4:3=width4 -o renamed.onnx
    """
    from rocmfix import api

    finish(api.rename_dims(model, output, options.RenameOptions(**keywords)), form)


@with_flags(InstallOptions)
def doctor(keywords: Keywords, form: PlainFormat = "text") -> None:
    """Show which MIGraphX installs and GPUs work here.

    It also says how to mend those that do not.

    Each target is proved with a tiny model. The exit status is 0 whatever is found.

    \b
    Examples:
      rocmfix doctor
      rocmfix doctor --format json
      rocmfix doctor --arch MI300X
      rocmfix doctor --python /usr/bin/python3.8 --device 1
    """
    from rocmfix import api
    from rocmfix.report.doctor import as_json, as_text

    checkup = api.doctor(InstallOptions(**keywords))
    print(as_json(checkup) if form == "json" else as_text(checkup))


COMMANDS = (check, deploy, freeze, fix, run, bundle, explain, inspect, rename_dims, doctor)
