//go:build amd64

package record

import (
	"testing"
	"time"
)

func TestADigestIsDueWhereACheckpointWouldBe(t *testing.T) {
	b := budget{interval: time.Second, longest: time.Minute, digested: 5 * time.Second, followed: 6 * time.Second}
	for worked, want := range map[time.Duration]bool{5900 * time.Millisecond: false, 6 * time.Second: true} {
		b.worked = worked
		if b.digestDue() != want || b.isLong() {
			t.Errorf("after %v, a digest is due: %v; a checkpoint: %v", worked, b.digestDue(), b.isLong())
		}
	}
}

func TestAFollowerPutsOffTheProgramsCheckpoint(t *testing.T) {
	const ms = time.Millisecond
	for name, test := range map[string]struct {
		budget budget
		due    bool
	}{
		"without one, too soon": {budget{interval: 100 * ms, longest: 900 * ms, worked: 99 * ms}, false},
		"without one":           {budget{interval: 100 * ms, longest: 900 * ms, worked: 100 * ms}, true},
		"it keeps up":           {budget{interval: 100 * ms, longest: 900 * ms, worked: 800 * ms, followed: 750 * ms}, false},
		"it is far behind":      {budget{interval: 100 * ms, longest: 900 * ms, worked: 800 * ms, followed: 650 * ms}, true},
		"it has served long":    {budget{interval: 100 * ms, longest: 900 * ms, worked: 900 * ms, followed: 900 * ms}, true},
		"one is asked for":      {budget{longest: 900 * ms, worked: 10 * ms, followed: 90 * ms}, true},
	} {
		if got := test.budget.isLong(); got != test.due {
			t.Errorf("%s: due is %v", name, got)
		}
	}
}
