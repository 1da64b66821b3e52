package symbols_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/test/testenv"
)

func stubsOf(t *testing.T, flags string) (program string, stubs []string) {
	source := filepath.Join(t.TempDir(), "stubs.c")
	const text = "#include <stdio.h>\n#include <string.h>\nint main(int n, char **v) { return puts(*v) + strlen(*v); }"
	testenv.Must(t, os.WriteFile(source, []byte(text), 0o600))
	program = testenv.Compile(t, source, strings.Fields(flags)...)
	opened, err := os.Open(program)
	testenv.Must(t, err)
	defer func() { _ = opened.Close() }()
	file, err := symbols.NewFile(program, opened)
	testenv.Must(t, err)
	for _, s := range file.PLTStubs() {
		if strings.HasSuffix(s.Name, "@plt") {
			stubs = append(stubs, fmt.Sprintf("%x <%s>", uint64(s.Start), s.Name))
		}
	}
	slices.Sort(stubs)
	return program, stubs
}

func TestPLTStubsAreWhereObjdumpHasThem(t *testing.T) {
	for _, flags := range []string{"", "-no-pie", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt", "-m32", "-m32 -Wl,-z,now", "-m32 -no-pie"} {
		program, got := stubsOf(t, flags)
		listing, err := exec.Command(testenv.Tool(t, "objdump", "binutils"), "-d", program).Output()
		testenv.Must(t, err)
		var want []string
		for _, match := range regexp.MustCompile(`(?m)^0*(\w+ <\w+@plt>):`).FindAllSubmatch(listing, -1) {
			want = append(want, string(match[1]))
		}
		slices.Sort(want)
		if len(want) < 2 || !slices.Equal(got, want) {
			t.Errorf("gcc %s: got %v, want %v", flags, got, want)
		}
	}
}

func TestStaticProgramsHaveStubsForIFUNCs(t *testing.T) {
	for _, flags := range []string{"-static", "-static -m32"} {
		if _, stubs := stubsOf(t, flags); !strings.Contains(fmt.Sprint(stubs), "<strchr@plt>") && !strings.Contains(fmt.Sprint(stubs), "<memcmp@plt>") {
			t.Errorf("gcc %s: the stubs are %v", flags, stubs)
		}
	}
}
