"""Says what one Python has of ONNX Runtime. That Python runs this text, so it keeps to 3.8 and needs no rocmfix.

Each line of its answer adds to the earlier ones, because a damaged install can crash at any step.
"""

import json
import os
import re
import sys
from importlib import metadata


def tell(**facts: object) -> None:
    print("\nrocmfix:", json.dumps(facts), flush=True)


def main(provider: str, empty_model: str) -> None:
    sys.path[:] = filter(None, sys.path)
    names = ((each.metadata["Name"] or "", each) for each in metadata.distributions())
    runtimes = [(name, each) for name, each in names if re.match(r"onnxruntime($|[-_])", name)]
    owners = {name: each for name, each in runtimes if any(file.parts[0] == "onnxruntime" for file in each.files or ())}
    # One in another folder hides the rest, and harms none.
    folder = next((str(each.locate_file("")) for each in owners.values()), None)
    packages = {name: each.version for name, each in owners.items() if str(each.locate_file("")) == folder}
    tell(executable=sys.executable, module_path=sys.path, packages=dict(sorted(packages.items())))
    import onnxruntime

    tell(version=onnxruntime.__version__, has_provider=provider in onnxruntime.get_available_providers())
    if provider in onnxruntime.get_available_providers():
        session = onnxruntime.InferenceSession(bytes.fromhex(empty_model), providers=[provider])
        with open("/proc/self/maps", errors="replace") as maps:
            library = re.search(r" (/.*/libmigraphx_c\.so[.\d]*)$", maps.read(), re.MULTILINE)
        tell(migraphx=library[1] if library and provider in session.get_providers() else None)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
