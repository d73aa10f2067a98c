#!/bin/sh
# Installs the MIGraphX for an image's ROCm. It reads the build arguments of rocm.Dockerfile, and needs rocmfix's Python.
set -eu

# One repository serves several releases, so the version is asked for too.
package=${MIGRAPHX_PACKAGE:-$(python3 - <<'PYTHON'
from rocmfix.machine.doctor.environment import read_environment
from rocmfix.runners.migraphx import releases

release = releases.named_in(read_environment().rocm_version or "")
if release is None:
    raise SystemExit("error: the base image states no ROCm release; pass --build-arg MIGRAPHX_PACKAGE=NAME")
package, version = releases.package(release), releases.version_in(release)
print(f"{package}={version}.*" if version and package != "migraphx" else package)
PYTHON
)}

if [ -n "${MIGRAPHX_REPOSITORY:-}" ]; then
    if [ ! -f "$MIGRAPHX_KEYRING" ]; then
        echo "error: the base image has no $MIGRAPHX_KEYRING; name AMD's key with --build-arg MIGRAPHX_KEYRING=FILE" >&2
        exit 1
    fi
    echo "deb [arch=amd64 signed-by=$MIGRAPHX_KEYRING] $MIGRAPHX_REPOSITORY stable main" \
        >/etc/apt/sources.list.d/rocmfix-migraphx.list
fi
apt-get update
if ! DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$package"; then
    echo "error: cannot install $package. After ROCm 7.2, it needs --build-arg MIGRAPHX_REPOSITORY=URL" >&2
    exit 1
fi

# A build has no GPU, but it can prove that MIGraphX loads and computes.
rocmfix doctor --format json | python3 -c '
import json, sys
report = json.load(sys.stdin)
if not any(target["works"] for install in report["installs"] for target in install["targets"]):
    sys.exit("\n".join("error: " + fault["message"] for fault in report["faults"]))'
