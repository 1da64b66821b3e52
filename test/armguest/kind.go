// Package armguest compiles for ARM, boots QEMU guests, and runs shell scripts in them as root.
// It needs the folder that .ci/arm-guests prints, in BACKSTEP_TEST_ARM.
//
//	func TestMain(m *testing.M) { armguest.Main(m) }
//
//	guest := armguest.ARMHF.Guest(t)
//	program := guest.Put(t, guest.Compile(t, "testdata/calls.c", "-O2"))
//	output := guest.Must(t, guest.Backstep(t)+" trace -b add "+program)
//
// A test process boots each machine once. To keep one booted from run to run, see the command in ./guest.
package armguest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// Machine is an emulated board and its kernel.
type Machine struct {
	Name string
	// Debian and GOARCH are the kernel's architecture.
	Debian, GOARCH string
	emulator, cpu  string
}

// Kind is a kind of program on a machine.
type Kind struct {
	Name    string
	Machine Machine
	// Triplet is the programs' architecture.
	Triplet string
	// Bin holds Debian's stripped cat of that architecture. Busybox comes first in the PATH.
	Bin string
}

const aarch64, gnueabihf = "aarch64-linux-gnu", "arm-linux-gnueabihf"

// The kinds. ARM64 has SVE, LSE atomics and pointer authentication, whose architected algorithm is too slow to emulate.
// A72 has none of them. Compat is a 32-bit program on ARM64's machine, under the 64-bit backstep.
var (
	ARM64  = Kind{"arm64", Machine{"arm64", "arm64", "arm64", "qemu-system-aarch64", "max,pauth-impdef=on"}, aarch64, "/bin"}
	A72    = Kind{"a72", Machine{"a72", "arm64", "arm64", "qemu-system-aarch64", "cortex-a72"}, aarch64, "/bin"}
	Compat = Kind{"compat", ARM64.Machine, gnueabihf, "/bin32"}
	ARMHF  = Kind{"armhf", Machine{"armhf", "armhf", "arm", "qemu-system-arm", "cortex-a15"}, gnueabihf, "/bin"}

	Kinds = []Kind{ARM64, A72, Compat, ARMHF}
)

// Is32Bit reports whether the programs are ARM and Thumb code.
func (k Kind) Is32Bit() bool { return k.Triplet == gnueabihf }

const variable = "BACKSTEP_TEST_ARM"

var errNoFiles = fmt.Errorf("no ARM guests: set %s to what .ci/arm-guests prints", variable)

// File returns a path in the folder that .ci/arm-guests made.
func File(t testing.TB, elements ...string) string {
	t.Helper()
	folder := os.Getenv(variable)
	if folder == "" {
		t.Skip(errNoFiles) // even in CI, which runs these tests by themselves
	}
	return filepath.Join(folder, filepath.Join(elements...))
}

// Root returns the host's copy of the guest's files, which is gdb's sysroot.
func (k Kind) Root(t testing.TB) string {
	t.Helper()
	return File(t, k.Machine.Debian, "root")
}

// Tool returns the path of gcc, objcopy, objdump, readelf or strip for the programs.
func (k Kind) Tool(t testing.TB, name string) string {
	t.Helper()
	return File(t, "bin", k.Triplet+"-"+name)
}

// Compile builds a C or assembly source with debug information, and returns the result's path on the host.
// 32-bit code is Thumb-2, unless a flag is -marm.
func (k Kind) Compile(t testing.TB, source string, flags ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), strings.TrimSuffix(filepath.Base(source), filepath.Ext(source)))
	build(t, exec.Command(k.Tool(t, "gcc"), append([]string{"-g", "-o", program, source}, flags...)...))
	return program
}

// Go runs `go build ARGS...` or `go test -c ARGS...` for the kernel's architecture, and returns the result's path
// on the host. That is in the tree's .build folder, so that it is linked again only after a change.
func (m Machine) Go(t testing.TB, name string, args ...string) string {
	t.Helper()
	folder, err := buildFolder()
	testenv.Must(t, err)
	binary := filepath.Join(folder, m.GOARCH, name)
	command := exec.Command("go", append([]string{args[0], "-buildvcs=false", "-o", binary}, args[1:]...)...)
	command.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+m.GOARCH, "GOARM=7")
	build(t, command)
	return binary
}

func build(t testing.TB, command *exec.Cmd) {
	t.Helper()
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
}

func buildFolder() (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module's root: %w", err)
	}
	return filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), ".build"), nil
}
