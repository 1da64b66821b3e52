package record_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// project returns a directory with two sources, in which a script has built build/prog.
func project(t *testing.T, script string) string {
	t.Helper()
	testenv.Tool(t, "gcc", "gcc")
	dir := t.TempDir()
	for name, text := range map[string]string{
		"src/fee.h":  "struct order { int cents, count; const char *customer_name; };\nstatic int fee(int cents) {\n\treturn cents / 20; // as it ran\n}\n",
		"src/main.c": "#include \"fee.h\"\nstruct order order = {140, 1, \"ann\"};\nint main(void) { return fee(order.cents); }\n",
	} {
		must(t, os.MkdirAll(filepath.Join(dir, "src"), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	shell(t, dir, "mkdir build; cd build; "+script)
	return dir
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

const (
	compile = "gcc -g -o prog ../src/main.c"
	strip   = "; objcopy --only-keep-debug prog prog.debug; strip prog; objcopy --add-gnu-debuglink=prog.debug prog"
	edit    = `sed -i '1i int other;\nint another;' src/fee.h; sed -i 's/as it ran/edited/' src/fee.h; `
	showFee = "break fee; continue; up; info source"
)

func TestSourcesAndDebugFiles(t *testing.T) {
	for name, build := range map[string]string{
		"plain":      compile,
		"debug link": compile + " -gdwarf-4 -Wl,--build-id=none" + strip,
		"dwz":        compile + "; cp prog twin; dwz -m common.debug -M $PWD/common.debug prog twin" + strip,
		"dwo":        compile + " -gsplit-dwarf",
		"dwp":        compile + " -gsplit-dwarf -gdwarf-4; dwp -e prog; rm *.dwo",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name == "dwz" {
				testenv.Tool(t, "dwz", "dwz")
			}
			dir := project(t, build)
			path := record(t, 7, "--", dir+"/build/prog")
			from := []string{"--from", path}
			shell(t, dir, edit+"cd build; rm -f *.debug; "+build)
			session(t, "", from, showFee, "changed since the recording.*fee.h", `fee \(cents=140\)`, "3\t\treturn cents / 20; // as it ran", "Located in "+dir+"/src/main.c")
			must(t, os.RemoveAll(dir))
			session(t, "", from, showFee, `fee \(cents=140\)`, "as it ran", `return fee\(order.cents\)`)
			if name == "debug link" {
				finish(t, start(t, "trace", "--from", path, "-b", "fee", "--print", "cents"), 0, "cents=140  at fee.h:2")
			}
		})
	}
}

func TestHashedSources(t *testing.T) {
	t.Parallel()
	dir := project(t, compile)
	from := []string{"--from", record(t, 7, "--sources=hash", "--", dir+"/build/prog")}
	if output := session(t, "", from, showFee, "as it ran"); strings.Contains(output, "backstep: warning") {
		t.Errorf("nothing has changed:\n%s", output)
	}
	shell(t, dir, edit)
	if output := session(t, "", from, showFee, "warning: changed since.*fee.h", "cents=140"); strings.Contains(output, "as it ran") {
		t.Errorf("the source was kept:\n%s", output)
	}
}

// A FIFO would hang the recorder, and the others are not the user's sources.
func TestOnlySourcesAreKept(t *testing.T) {
	t.Parallel()
	dir := project(t, `mkfifo pipe.c; n=0; for name in $PWD/pipe.c /dev/zero /proc/self/environ /usr/include/stdio.h $PWD/prog; do
		n=$((n+1)); printf '#line 1 "%s"\nint f%d(void) { return 0; }\n' $name $n; done >>../src/main.c; `+compile)
	path := record(t, 7, "--", dir+"/build/prog")
	shell(t, dir, "rm -r src build")
	output := session(t, "", []string{"--from", path}, `python import os; python os.system("find %s ! -type d" % gdb.parameter("directories").split(":")[0])`, "fee.h")
	if n := strings.Count(output, "/sources/"); n != 2 {
		t.Errorf("%d files were kept:\n%s", n, output)
	}
}

func TestUnpackedFilesRunNoScript(t *testing.T) {
	t.Parallel()
	dir := project(t, compile+" -gsplit-dwarf")
	path := record(t, 7, "--", dir+"/build/prog")
	must(t, os.RemoveAll(dir))
	output := session(t, "", []string{"--from", path}, "show debug-file-directory; show auto-load", "backstep-files-", "safe-path")
	if _, settings, _ := strings.Cut(output, "gdb-scripts"); strings.Contains(settings, "debugdir") || strings.Contains(settings, "backstep-files-") {
		t.Errorf("gdb trusts the recording's files:\n%s", output)
	}
}
