#!/bin/sh
test_description='the CLI plugin in bulk, and both plugins where sched-topo cannot run'
. "$(dirname "$0")/lib.sh"
test_under_flux 1

topo_of() {
	"$@" | jq -c .attributes.system.topo | paste -sd" "
}

test_expect_success 'bulksubmit substitutes into options, repeated ones too' '
	flux bulksubmit --watch --quiet --topo-mem={} printenv FLUX_TOPO_MEM ::: 256M 512M >out &&
	prints "256M 512M" sh -c "sort out | xargs" &&
	flux bulksubmit --dry-run --topo-gres={0} --topo-gres=b:{seq1} true ::: a >out &&
	grep -e "--topo-gres=.*a.*b:1" out
'
test_expect_success 'so does --cc, and without it braces are text' '
	flux submit --watch --quiet --cc=1-2 --topo-mem={cc}00M printenv FLUX_TOPO_MEM >out &&
	prints "100M 200M" sh -c "sort out | xargs" &&
	prints "{\"gpu-model\":\"{a}\"}" topo_of flux submit --dry-run --topo-gpu-model={a} true
'
test_expect_success 'a bad value is refused after substitution' '
	refused "topo.mem.*not .lots" flux bulksubmit --topo-mem={} true ::: lots
'

for oldest in FLUX PYTHON; do
	test_expect_success "where $oldest is too old, there are no options, and jobs run" '
		rm -rf old && mkdir old && cp -R "$ROOT/etc" "$ROOT/lib" old &&
		sed -i "s/^OLDEST_$oldest = .*/OLDEST_$oldest = (99, 0)/" old/lib/flux/fluxsched/supported.py &&
		env -u FLUX_TOPO_SET FLUX_MODPROBE_PATH_APPEND="$PWD/old/etc/flux/modprobe" \
			FLUX_CLI_PLUGINPATH="$PWD/old/etc/flux/cli/plugins" \
			FLUX_SHELL_RC_PATH="$PWD/old/etc/flux/shell/lua.d" \
			flux start sh -c "flux run env && flux run --help" >out 2>err &&
		grep FLUX_JOB_ID out && ! grep -e ^FLUX_TOPO -e --topo- out && test_must_be_empty err
	'
done

"${OLD_PYTHON:-python3.6}" -c "" 2>/dev/null && test_set_prereq PYTHON36
test_expect_success PYTHON36 'Python 3.6 compiles the CLI plugin' '
	"${OLD_PYTHON:-python3.6}" -c "import sys; compile(open(sys.argv[1]).read(), \"plugin\", \"exec\")" \
		"$ROOT/etc/flux/cli/plugins/sched_topo.py"
'
test_done
