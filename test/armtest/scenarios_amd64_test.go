package armtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/armguest"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// runScenarios makes a job, which has only so long, of each group: a pattern for the start of their names.
func runScenarios(t *testing.T, g armguest.Guest, groups []string, flags ...string) {
	source := filepath.Join(t.TempDir(), "scenarios.c")
	testenv.Must(t, os.WriteFile(source, inferiortest.Source, 0o600))
	quicker := []string{"-DROUNDS=15", "-Wl,-z,now"} // lazy binding would be most of what is stepped
	program := g.Put(t, g.Compile(t, source, slices.Concat(flags, inferiortest.Flags, quicker)...))
	tests := g.Put(t, g.Machine.Go(t, "native.test", "test", "-c", "../../inferior/native"))
	for _, group := range groups {
		t.Run(group, func(t *testing.T) {
			output := g.Must(t, fmt.Sprintf("%s -test.v -test.run '^TestScenarios$/^%s' -patience 2m -program %s", tests, group, program))
			t.Log(output)
			if !strings.Contains(output, "--- PASS: TestScenarios/") || strings.Contains(output, "--- SKIP") {
				t.Error("not all were run")
			}
		})
	}
}

// ofCode are the scenarios that depend on the instruction set.
const ofCode = "(Pass|StepsThrough|HardwareBreakpoint|ProgramsOwnTrap|RangeRuns|SignalDuringStep|WriteGoesOn)"

func TestScenarios(t *testing.T) {
	armguest.Each(t, armguest.Kinds, func(t *testing.T, g armguest.Guest) {
		if g.Kind == armguest.Compat && testing.Short() {
			runScenarios(t, g, []string{ofCode})
		} else {
			runScenarios(t, g, []string{"[A-G]", "H", "[I-Z]"})
		}
	})
}

// The 32-bit programs above are Thumb-2.
func TestScenariosInARMCode(t *testing.T) {
	g := armguest.ARMHF.Guest(t)
	t.Parallel()
	runScenarios(t, g, []string{ofCode}, "-marm")
}
