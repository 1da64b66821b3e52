package trace_test

import (
	"debug/elf"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func runTool(t *testing.T, dir, name, debianPackage string, args ...string) {
	t.Helper()
	cmd := exec.Command(testenv.Tool(t, name, debianPackage), args...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
}

func removeAll(t *testing.T, pattern string) {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatalf("there is no %s", pattern)
	}
	for _, path := range paths {
		must(t, os.Remove(path))
	}
}

// expectValues reads types, globals, location lists and inlined copies of values.c, built with -O2.
func expectValues(t *testing.T, source ...string) {
	t.Helper()
	line := lineOf(t, "values.c", "LOCALS")
	expressions := []string{"item->next->label", "item->colour", "per_thread", "total"}
	args := slices.Concat([]string{"-b", "inspect", "-b", line, "-b", "inlined", "--stack"}, printing(expressions...), source)
	records := trace(t, args...)
	first := `inspect "last" "GREEN" 41`
	expect(t, summary(records, expressions...), first, first, first, line+" 42 20", "inlined 42", "inlined 42", `inspect "<cannot read 0x8>" "RED" 42`)
	if len(records) > 4 {
		expect(t, records[4].functions(), "inlined", "main")
	}
}

func expectLost(t *testing.T, program, name string) {
	t.Helper()
	r := run(t, traceCommand(t, "-b", "inspect", "--print", "item", "--", program))
	if r.status != 1 || !strings.Contains(r.stderr, name+", which is missing or of another build") {
		t.Errorf("status %d: %s", r.status, r.stderr)
	}
}

func TestDwz(t *testing.T) {
	for name, options := range map[string][]string{"GNU": {"-r"}, "DWARF 5": {"--dwarf-5"}} {
		t.Run(name, func(t *testing.T) {
			program := build(t, "values.c", "-O2")
			dir := filepath.Dir(program)
			runTool(t, dir, "cp", "coreutils", program, "twin")
			runTool(t, dir, "dwz", "dwz", append(options, "-m", filepath.Join(dir, "shared.debug"), program, "twin")...)
			expectValues(t, "--", program)
			recording := recordRun(t, "--", program)
			removeAll(t, dir+"/shared.debug")
			expectValues(t, "--from", recording)
			expectLost(t, program, "shared.debug")
		})
	}
}

func TestSplitDWARF(t *testing.T) {
	for _, c := range []struct{ flags, packer, debianPackage string }{
		{"-gdwarf-4", "dwp", "binutils"}, {"-gdwarf-5", "llvm-dwp-19", "llvm-19"}, {"-gdwarf-5 -fdebug-types-section", "", ""},
	} {
		t.Run(c.flags, func(t *testing.T) {
			program := build(t, "values.c", append(strings.Fields(c.flags), "-O2", "-gsplit-dwarf")...)
			dir := filepath.Dir(program)
			expectValues(t, "--", program)
			if c.packer == "" {
				recording := recordRun(t, "--", program)
				removeAll(t, dir+"/*.dwo")
				expectValues(t, "--from", recording)
				expectLost(t, program, ".dwo")
				return
			}
			runTool(t, dir, c.packer, c.debianPackage, "-e", program, "-o", program+".dwp")
			removeAll(t, dir+"/*.dwo")
			expectValues(t, "--", program)
		})
	}
}

func TestLinkTimeOptimizationAndTypeUnits(t *testing.T) {
	expectValues(t, "--", build(t, "values.c", "-O2", "-flto"))
	expectValues(t, "--", build(t, "values.c", "-O2", "-gdwarf-4", "-fdebug-types-section"))
}

func TestDebuginfodCache(t *testing.T) {
	program, cache := build(t, "values.c", "-O2", "-Wl,--build-id"), t.TempDir()
	file, err := elf.Open(program)
	must(t, err)
	note, err := file.Section(".note.gnu.build-id").Data()
	must(t, err)
	must(t, file.Close())
	const noteHeader = 16
	dir := filepath.Join(cache, hex.EncodeToString(note[noteHeader:]))
	must(t, os.Mkdir(dir, 0o755))
	runTool(t, dir, "objcopy", "binutils", "--only-keep-debug", program, "debuginfo")
	runTool(t, dir, "objcopy", "binutils", "--strip-all", program)
	t.Setenv("DEBUGINFOD_CACHE_PATH", cache)
	expectValues(t, "--", program)
}

// Debian's package has been through dwz, and is compressed.
func TestStockLibraryWithItsDebugPackage(t *testing.T) {
	if found, _ := filepath.Glob("/usr/lib/debug/.dwz/*/liblua5.4-0.debug"); len(found) == 0 {
		testenv.Unavailable(t, "Lua's debug information is missing: apt-get install liblua5.4-0-dbg")
	}
	source := writeFile(t, "lua.c", `void *luaL_newstate(void); void lua_pushlstring(void *, const char *, unsigned long); int luaL_loadstring(void *, const char *);
		int main(void) { void *state = luaL_newstate(); lua_pushlstring(state, "a\0b", 3); return luaL_loadstring(state, "return 1"); }`)
	expressions := []string{"s@len", "L->top - L->stack", "L->l_G->mainthread == L", "chunkname"}
	args := slices.Concat([]string{"-b", "lua_pushlstring", "-b", "lua_load", "--stack"}, printing(expressions...))
	records := trace(t, append(args, "--", testenv.Compile(t, source, "-l:liblua5.4.so.0"))...)
	expect(t, summary(records, expressions...), `lua_pushlstring "a\u0000b" 1 1`, `lua_load 2 1 "return 1"`)
	expect(t, records[1].functions(), "lua_load", "luaL_loadbufferx", "main")
}
