package armtest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/armguest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func TestPackages(t *testing.T) {
	armguest.Each(t, cases(1, armguest.ARMHF, armguest.A72), func(t *testing.T, g armguest.Guest) {
		out, debian := t.TempDir(), g.Machine.Debian
		pack := exec.Command("../../scripts/package", out, debian)
		flags := strings.TrimSpace(hostOutput(t, exec.Command("go", "env", "GOFLAGS")))
		pack.Env = append(pack.Environ(), "GOFLAGS=-trimpath=false "+flags) // or every library would be compiled afresh
		archives := strings.Fields(hostOutput(t, pack))
		if len(archives) != 2 {
			t.Fatalf("got %q, want a tarball and a .deb", archives)
		}
		if got := hostOutput(t, exec.Command("dpkg-deb", "--field", archives[1], "Architecture")); got != debian+"\n" {
			t.Errorf("the .deb is for %q", got)
		}
		hostOutput(t, exec.Command("tar", "-C", out, "--strip-components=1", "-xzf", archives[0]))
		if got := g.Must(t, g.Put(t, filepath.Join(out, "bin/backstep"))+" --version"); !strings.Contains(got, g.Triplet) {
			t.Errorf("--version gave %q", got)
		}
	})
}

func hostOutput(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	output, err := command.Output()
	testenv.Must(t, err)
	return string(output)
}
