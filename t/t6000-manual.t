#!/bin/sh
test_description='the examples in the manual print what it shows, and exit as it says'
. "$(dirname "$0")/lib.sh"

export LC_ALL=C.UTF-8
unset FLUX_F58_FORCE_ASCII FLUX_MODPROBE_PATH_APPEND

# Each page has a fresh folder, and a fresh cluster: the one that the README gives its reader.
for page in $(cd "$ROOT" && grep -l '^```console' README.md docs/*.md); do
	test_expect_success "$page" '
		mkdir -p "$page" && (
			cd "$page" &&
			"$ROOT/lib/flux/fluxsched/cmd/flux-topo" demo --shell \
				python3 "$T/scripts/manual.py" "$ROOT/$page"
		)
	'
done
for page in $(cd "$ROOT" && grep -lE '^\$ flux topo simulate .*--jobs [0-9]{4}' README.md docs/*.md); do
	test_expect_success EXPENSIVE "$page: the large replays" '
		"$ROOT/lib/flux/fluxsched/cmd/flux-topo" demo --shell \
			python3 "$T/scripts/manual.py" "$ROOT/$page" --large
	'
done
test_done
