package testenv

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// Compile builds a C, C++ (.cc, .cpp) or assembly source with debug information, and
// returns the absolute path of the result. The flags follow the source, so they may name libraries.
func Compile(t testing.TB, source string, flags ...string) string {
	t.Helper()
	extension := filepath.Ext(source)
	name := "gcc"
	if extension == ".cc" || extension == ".cpp" {
		name = "g++"
	}
	compiler := Tool(t, name, name)
	if slices.Contains(flags, "-m32") && !canBuild32Bit() {
		Unavailable(t, "gcc cannot build 32-bit programs: apt-get install gcc-multilib")
	}
	if slices.Contains(flags, "-static") && !slices.Contains(flags, "-nostdlib") && !canLinkStatically() {
		Unavailable(t, "gcc has no static C library: dnf install glibc-static")
	}
	program := filepath.Join(t.TempDir(), strings.TrimSuffix(filepath.Base(source), extension))
	args := append([]string{"-g", "-o", program, source}, flags...)
	if output, err := exec.Command(compiler, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, output)
	}
	return program
}

// Symbols returns where an ELF file's symbols were linked.
func Symbols(path string) (map[string]arch.Range, error) {
	file, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	symbols, err := file.Symbols()
	ranges := map[string]arch.Range{}
	for _, symbol := range symbols {
		ranges[symbol.Name] = arch.Span(arch.Addr(symbol.Value), symbol.Size)
	}
	return ranges, err
}

var canBuild32Bit, canLinkStatically = buildsWith("-m32"), buildsWith("-static")

func buildsWith(flag string) func() bool {
	return sync.OnceValue(func() bool {
		gcc := exec.Command("gcc", flag, "-xc", "-o", os.DevNull, "-")
		gcc.Stdin = strings.NewReader("#include <errno.h>\nint main(void) { return errno; }")
		return gcc.Run() == nil
	})
}

// Backstep returns the path of the backstep binary, built from this tree once per test process.
func Backstep(t testing.TB) string {
	t.Helper()
	path, err := buildBackstep()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Root returns the top of the tree.
var Root = sync.OnceValues(func() (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module's root: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(module))), nil
})

// The binary stays in the tree's ignored .build directory, so that it is linked again only
// after a change, and no test process has to clean up after the others.
var buildBackstep = sync.OnceValues(func() (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	lock, err := os.Open(root)
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", root, err)
	}
	// go build touches even a binary that is up to date, which would disown its kept translations.
	const script = `go build -buildvcs=false -o .build/linked ./cmd/backstep && cd .build &&
		{ cmp -s linked backstep || { cp linked copied && mv copied backstep; }; }`
	build := exec.Command("sh", "-c", script)
	build.Dir = root
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build backstep: %w\n%s", err, output)
	}
	return filepath.Join(root, ".build", "backstep"), nil
})
