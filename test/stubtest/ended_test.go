//go:build amd64

package stubtest

import "testing"

func TestPastOutlastsRecording(t *testing.T) {
	f := plain(t)
	program := f.compile("testdata/outlasts.c")
	f.connect(f.stub("--record=auto --once", program), program).Script(`
		break done
		continue => recording has stopped.*Breakpoint 1, done
		watch value
		reverse-stepi => passing what was not recorded
		print value => = 1
		reverse-continue => New value = 0
		delete
		continue => recording stopped here
		continue => SIGUSR1
		print value => = 2
		reverse-continue => No more reverse-execution history
		continue => recording stopped here
		continue => SIGUSR1
		continue => exited with code 03`)
}
