package armtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/test/pttest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// run returns the status and all the output of a command line.
func run(t *testing.T, path string, args ...string) (int, string) {
	command := exec.Command(path, args...)
	command.Dir = t.TempDir()
	output, err := command.CombinedOutput()
	if command.ProcessState == nil {
		t.Fatal(err)
	}
	return command.ProcessState.ExitCode(), string(output)
}

func TestBuilds(t *testing.T) {
	for _, target := range []struct{ goarch, emulator, triplet string }{
		{"arm64", "qemu-aarch64-static", "aarch64-linux-gnu"}, {"arm", "qemu-arm-static", "arm-linux-gnueabihf"},
	} {
		t.Run(target.goarch, func(t *testing.T) {
			emulator, binary := testenv.Tool(t, target.emulator, "qemu-user-static"), filepath.Join(t.TempDir(), "backstep")
			build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../../cmd/backstep")
			build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+target.goarch)
			if output, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			backstep := func(args ...string) (int, string) { return run(t, emulator, append([]string{binary}, args...)...) }

			if status, output := backstep("--version"); status != 0 || !strings.HasSuffix(output, " "+target.triplet+"\n") {
				t.Errorf("--version gave %d and %q", status, output)
			}
			if status, output := backstep("record", "-o", filepath.Join(t.TempDir(), "run.rec"), "true"); status != 1 || output != "backstep: recording needs an x86-64 machine\n" {
				t.Errorf("record gave %d and %q", status, output)
			}
			for _, args := range needingNone(t) {
				_, want := run(t, testenv.Backstep(t), args...)
				if status, output := backstep(args...); status != 0 || output != want {
					t.Errorf("%v gave %d and\n%.1000s\nwant 0 and, as on x86-64,\n%.1000s", args, status, output, want)
				}
			}
		})
	}
}

func needingNone(t *testing.T) [][]string {
	lines := [][]string{{"--help"}, {"help", "trace"}, {"record", "--help"}, {"gdb-script"}}
	for _, flags := range [][]string{nil, {"-m32", "-fno-pie"}} {
		steps := pttest.Step(t, 0, pttest.Branches(t, flags...))
		saved := pttest.Save(t, steps.File(steps.Encode(new(pt.Encoder), nil)))
		for _, view := range []string{"--packets", "--instructions", "--calls"} {
			lines = append(lines, []string{"decode", view, saved})
		}
	}
	return lines
}
