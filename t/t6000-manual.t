#!/bin/sh
test_description='the examples in the manual print what it shows'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 2 full --test-hosts=node[0-1] --conf="$ROOT/etc/fluxsched/example-site.toml" \
	--conf=resource.noverify=true \
	--conf='resource.config=[{"hosts": "node[0-1]", "cores": "0-63", "gpus": "0-3"}]'

export FLUX_SHELL_RC_PATH="$FLUX_SHELL_RC_PATH:$T/scripts/rc" LC_ALL=C.UTF-8
unset FLUX_F58_FORCE_ASCII

for page in $(cd "$ROOT" && grep -l '^```console' README.md docs/*.md); do
	test_expect_success "$page" '
		python3 "$T/scripts/manual.py" "$ROOT/$page" && end_all
	'
done
test_done
