#!/bin/sh
test_description='four groups with quotas use more of the GPUs than in partitions, and wait no longer'
. "$(dirname "$0")/lib.sh"

test_expect_success EXPENSIVE 'five seeds of two weeks each' '
	(cd "$ROOT" && python3 -m bench.quotas)
'
test_done
