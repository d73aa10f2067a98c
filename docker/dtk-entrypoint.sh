#!/bin/bash
# DTK's libraries load only after its env.sh. Whatever that prints must stay out of a JSON report.
arguments=("$@")
set --
# shellcheck source=/dev/null
source "${DTKROOT:-/opt/dtk}/env.sh" >&2
exec rocmfix "${arguments[@]}"
