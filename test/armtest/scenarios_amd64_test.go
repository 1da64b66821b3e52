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

func runScenarios(t *testing.T, g armguest.Guest, flags ...string) {
	source := filepath.Join(t.TempDir(), "scenarios.c")
	testenv.Must(t, os.WriteFile(source, inferiortest.Source, 0o600))
	program := g.Put(t, g.Compile(t, source, slices.Concat(flags, inferiortest.Flags, []string{"-DTHREAD_ROUNDS=25"})...))
	tests := g.Put(t, g.Machine.Go(t, "native.test", "test", "-c", "../../inferior/native"))
	for _, initials := range []string{"A-D", "E", "F-G", "H", "I-R", "S-T", "U-Z"} { // a job has only so long
		t.Run(initials, func(t *testing.T) {
			output := g.Must(t, fmt.Sprintf("%s -test.v -test.run '^TestScenarios$/^[%s]' -patience 2m -program %s", tests, initials, program))
			if !strings.Contains(output, "--- PASS: TestScenarios/") || strings.Contains(output, "--- SKIP") {
				t.Errorf("not all were run:\n%s", output)
			}
		})
	}
}

func TestScenarios(t *testing.T) {
	armguest.Each(t, armguest.Kinds, func(t *testing.T, g armguest.Guest) { runScenarios(t, g) })
}

// The 32-bit programs above are Thumb-2.
func TestScenariosInARMCode(t *testing.T) {
	armguest.Each(t, []armguest.Kind{armguest.ARMHF}, func(t *testing.T, g armguest.Guest) { runScenarios(t, g, "-marm") })
}
