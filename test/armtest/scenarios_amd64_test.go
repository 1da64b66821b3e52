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
	quicker := []string{"-DTHREAD_ROUNDS=25", "-Wl,-z,now"} // lazy binding would be most of what is stepped
	program := g.Put(t, g.Compile(t, source, slices.Concat(flags, inferiortest.Flags, quicker)...))
	tests := g.Put(t, g.Machine.Go(t, "native.test", "test", "-c", "../../inferior/native"))
	for _, group := range groups {
		t.Run(group, func(t *testing.T) {
			output := g.Must(t, fmt.Sprintf("%s -test.v -test.run '^TestScenarios$/^%s' -patience 2m -program %s", tests, group, program))
			if !strings.Contains(output, "--- PASS: TestScenarios/") || strings.Contains(output, "--- SKIP") {
				t.Errorf("not all were run:\n%s", output)
			}
		})
	}
}

func TestScenarios(t *testing.T) {
	all := []string{"[A-E]", "[F-G]", "H", "[I-R]", "[S-T]", "[U-Z]"}
	armguest.Each(t, armguest.Kinds, func(t *testing.T, g armguest.Guest) { runScenarios(t, g, all) })
}

// The 32-bit programs above are Thumb-2.
func TestScenariosInARMCode(t *testing.T) {
	ofCode := []string{"(Pass|StepsThrough|HardwareBreakpoint|ProgramsOwnTrap|RangeRuns|SignalDuringStep|WriteGoesOn)"}
	armguest.Each(t, []armguest.Kind{armguest.ARMHF}, func(t *testing.T, g armguest.Guest) { runScenarios(t, g, ofCode, "-marm") })
}
