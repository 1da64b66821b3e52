package symbols_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/unwind"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

const source = "testdata/sample.c"

var functions = []string{"leaf", "hop", "sum", "main"}

// Each check compares what the package reads with what binutils, gdb or the program itself says.
func TestAgainstOtherTools(t *testing.T) {
	checks := map[string]func(*testing.T, *symbols.File){
		"Symbols": checkSymbols, "Instructions": checkInstructions, "Places": checkPlaces, "Lines": checkLines,
		"Frames": checkFrames, "Layout": checkLayout, "Locals": checkLocals, "Stack": checkStack,
	}
	for _, flags := range []string{"-O0", "-O2", "-O2 -gdwarf-4 -gz -no-pie", "-O2 -m32"} {
		t.Run(flags, func(t *testing.T) {
			file := open(t, testenv.Compile(t, source, strings.Fields(flags)...))
			for name, check := range checks {
				t.Run(name, func(t *testing.T) { check(t, file) })
			}
		})
	}
}

func open(t *testing.T, path string) *symbols.File {
	opened, err := os.Open(path)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = opened.Close() })
	file, err := symbols.NewFile(path, opened)
	testenv.Must(t, err)
	return file
}

func run(t *testing.T, path string, args ...string) string {
	t.Helper()
	output, err := exec.Command(path, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", path, args, err, output)
	}
	return string(output)
}

func binutils(t *testing.T, tool string, args ...string) string {
	t.Helper()
	return run(t, testenv.Tool(t, tool, "binutils"), args...)
}

func gdb(t *testing.T, path string, commands ...string) string {
	t.Helper()
	args := []string{"-nx", "-batch", path}
	for _, command := range commands {
		args = append(args, "-ex", command)
	}
	return run(t, testenv.GDB(t), args...)
}

// matches returns the groups of each match. There must be one.
func matches(t *testing.T, pattern, text string) [][]string {
	t.Helper()
	all := regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1)
	if len(all) == 0 {
		t.Fatalf("nothing matches %s in:\n%s", pattern, text)
	}
	return all
}

func hex(t *testing.T, digits string) arch.Addr {
	n, err := strconv.ParseUint(digits, 16, 64)
	testenv.Must(t, err)
	return arch.Addr(n)
}

func lineOf(t *testing.T, mark string) int {
	text, err := os.ReadFile(source)
	testenv.Must(t, err)
	before, _, _ := strings.Cut(string(text), "// "+mark+"\n")
	return strings.Count(before, "\n") + 1
}

func checkSymbols(t *testing.T, file *symbols.File) {
	for _, m := range matches(t, `^(\w+) (\w+) ([TBD]) (\w+)$`, binutils(t, "nm", "-S", file.Path)) {
		want, name := arch.Span(hex(t, m[1]), uint64(hex(t, m[2]))), m[4]
		if got := file.Symbol(name); got == nil || got.Range != want || !file.Exports(name) {
			t.Errorf("%s is %+v, want %v and exported", name, got, want)
		}
		if got := file.FunctionAt(want.End - 1); m[3] == "T" && (got == nil || got.Range != want) {
			t.Errorf("the last byte of %s is in %+v", name, got)
		}
	}
	if !file.Imports("printf") || file.Imports("leaf") || file.Symbol("printf") != nil {
		t.Error("printf is not the import")
	}
	if want := matches(t, `Build ID: (\w+)`, binutils(t, "readelf", "-n", file.Path))[0][1]; fmt.Sprintf("%x", file.BuildID()) != want {
		t.Errorf("the build id is %x, want %s", file.BuildID(), want)
	}
}

func checkInstructions(t *testing.T, file *symbols.File) {
	for _, name := range functions {
		listing := binutils(t, "objdump", "--no-show-raw-insn", "--disassemble="+name, file.Path)
		var got, want []string
		for _, m := range matches(t, `^ *(\w+):\t(?:(ret)|(call|jmp|j\w+) +(\w+) <)?`, listing) {
			kind := m[2] + m[3]
			if kind != "jmp" && strings.HasPrefix(kind, "j") {
				kind = "jcc"
			}
			want = append(want, m[1]+" "+kind+" "+m[4])
		}
		kinds := map[arch.Flow]string{arch.Return: "ret", arch.Call: "call", arch.Jump: "jmp", arch.Branch: "jcc"}
		for addr, inst := range file.Instructions(file.Symbol(name).Range) {
			got = append(got, fmt.Sprintf("%x %s %.0x", uint64(addr), kinds[inst.Flow], uint64(inst.Target)))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s is\n%q, want\n%q", name, got, want)
		}
	}
}

// checkPlaces goes by gdb for the line, since addr2line also counts rows that are not statements.
func checkPlaces(t *testing.T, file *symbols.File) {
	args, commands := []string{"-afi", "-e", file.Path}, []string{}
	for _, name := range functions {
		for addr := range file.Instructions(file.Symbol(name).Range) {
			args, commands = append(args, addr.String()), append(commands, fmt.Sprintf("python print('line', gdb.find_pc_line(%v).line)", addr))
		}
	}
	lines := matches(t, `^line (\d+)$`, gdb(t, file.Path, commands...))
	inlined := 0
	for i, m := range matches(t, `^0x(\w+)\n((?:\w+\n.*:\d+.*\n)+)`, binutils(t, "addr2line", args...)) {
		addr := hex(t, m[1])
		var got, want []string
		for _, place := range file.Places(addr) {
			got = append(got, fmt.Sprint(place.Function, " ", filepath.Base(place.File), " ", place.Line))
		}
		frames := matches(t, `^(\w+)\n.*/(.*):(\d+)`, m[2])
		frames[0][3] = lines[i][1]
		if len(frames) > 1 && addr == file.Symbol("leaf").Start {
			continue // we give a function's first instruction to no function that is inlined there
		}
		for _, frame := range frames {
			want = append(want, strings.Join(frame[1:], " "))
		}
		inlined += len(want) - 1
		if !slices.Equal(got, want) {
			t.Errorf("%v is in %q, want %q", addr, got, want)
		}
	}
	if inlined == 0 {
		t.Error("no inlined instruction was compared")
	}
}

func checkLines(t *testing.T, file *symbols.File) {
	for _, mark := range []string{"inlined", "blank", "loop"} {
		line := lineOf(t, mark)
		want := matches(t, `^Breakpoint 1 at 0x(\w+)`, gdb(t, file.Path, fmt.Sprint("break sample.c:", line)))[0][1]
		if scopes, _ := file.Line("sample.c", line); len(scopes) != 1 || scopes[0].PC != hex(t, want) {
			t.Errorf("line %d starts at %+v, want %s", line, scopes, want)
		}
	}
	if _, known := file.Line("ample.c", 1); known {
		t.Error("the end of a name is taken for a file")
	}
}

// numbered is a machine in which each register holds 1000 times its number.
type numbered struct{ arch.Memory }

func (numbered) Register(n int) (uint64, error) { return 1000 * uint64(n), nil }

func checkFrames(t *testing.T, file *symbols.File) {
	table := binutils(t, "readelf", "--debug-dump=frames-interp", file.Path)
	for _, m := range matches(t, `^(0*[1-9a-f]\w*) (\w+)\+(\d+) `, table) {
		offset, _ := strconv.Atoi(m[3])
		row := file.Row(hex(t, m[1]))
		if row == nil {
			t.Fatalf("there is no row for %s", m[0])
		}
		if got, err := row.CFA(numbered{}); got != uint64(1000*slices.Index(file.ABI.Names, m[2])+offset) {
			t.Errorf("the CFA is %d (%v) for %s", got, err, m[0])
		}
	}
}

func checkLayout(t *testing.T, file *symbols.File) {
	record := file.Type("struct record")
	got := []string{fmt.Sprint("record 0 ", record.Size)}
	var bitFields []symbols.Member
	for _, m := range record.Members() {
		if m.Bits == 0 {
			got = append(got, fmt.Sprint(m.Name, " ", m.BitOffset/8, " ", m.Type.Size))
		} else {
			bitFields = append(bitFields, m)
		}
	}
	for _, name := range []string{"first_local", "second_local"} {
		got = append(got, fmt.Sprint(name, " ", file.ThreadLocals()+int64(file.Symbol(name).Start)))
	}
	if want := run(t, file.Path, "layout"); strings.Join(got, "\n")+"\n" != want {
		t.Errorf("the layout is %q, want %q", got, want)
	}
	afterWeight := record.Members()[1].BitOffset + 64
	if low, high := bitFields[0], bitFields[1]; low.BitOffset != afterWeight || low.Bits != 3 || high.BitOffset != afterWeight+3 || high.Bits != 9 {
		t.Errorf("the bit fields are %+v", bitFields)
	}
	if array := file.Global("records").Type; array.Count != 4 || array.Elem().Size != record.Size {
		t.Errorf("records is %+v", array)
	}
	if name := file.Global("GREEN").Type.Enumerators[5]; name != "GREEN" {
		t.Errorf("5 is %q", name)
	}
}

func checkLocals(t *testing.T, file *symbols.File) {
	line := lineOf(t, "loop")
	var want []string
	for _, m := range matches(t, `^Symbol (\w+) is`, gdb(t, file.Path, fmt.Sprint("info scope sample.c:", line))) {
		want = append(want, m[1])
	}
	scopes, _ := file.Line("sample.c", line)
	if got := slices.Compact(scopes[0].LocalNames()); !slices.Equal(got, want) {
		t.Errorf("the locals are %v, want %v", got, want)
	}
}

type memory struct{ *ptrace.Memory }

func (m memory) Read(addr arch.Addr, buffer []byte) error {
	_, err := m.Memory.Read(addr, buffer)
	return err
}

// stackAtCrash runs a program to its first signal.
func stackAtCrash(tracer *ptrace.Tracer, path string) ([]symbols.Frame, error) {
	pid, err := tracer.Launch(ptrace.Command{Path: path})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tracer.Kill(pid) }()
	if err := pid.Continue(0); err != nil {
		return nil, err
	}
	if _, err := tracer.WaitFor(pid); err != nil {
		return nil, err
	}
	regs, err := pid.Registers()
	if err != nil {
		return nil, err
	}
	opened, err := ptrace.OpenMemory(pid)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	var library symbols.Library
	defer library.Close()
	space, err := library.Read(pid, memory{opened})
	if err != nil {
		return nil, err
	}
	frames, _ := space.Unwind(unwind.Innermost(&regs, memory{opened})).Frames()
	return frames, nil
}

func checkStack(t *testing.T, file *symbols.File) {
	var got, want []string
	for _, m := range matches(t, `^#\d+ +(?:\w+ in )?(\w+) .*:(\d+)$`, gdb(t, file.Path, "run", "backtrace")) {
		want = append(want, m[1]+":"+m[2])
	}
	testenv.Must(t, ptrace.Run(func(tracer *ptrace.Tracer) error {
		frames, err := stackAtCrash(tracer, file.Path)
		for _, frame := range frames {
			got = append(got, fmt.Sprint(frame.Function, ":", frame.Line))
		}
		return err
	}))
	if !slices.Equal(got, want) {
		t.Errorf("the stack is %v, want %v", got, want)
	}
}

func TestSeparateDebugFileMustBeOfTheSameBuild(t *testing.T) {
	for _, id := range []string{"sha1", "none"} {
		program, other := testenv.Compile(t, source, "-Wl,--build-id="+id), testenv.Compile(t, source, "-O2", "-Wl,--build-id="+id)
		binutils(t, "objcopy", "--only-keep-debug", program, program+".debug")
		binutils(t, "objcopy", "--strip-all", "--add-gnu-debuglink="+program+".debug", program)
		if file := open(t, program); file.HasOwnDebugInfo() || file.Type("struct record") == nil || file.Symbol("leaf") == nil {
			t.Errorf("with the build id %s, the debug file is not used", id)
		}
		binutils(t, "objcopy", "--only-keep-debug", other, program+".debug")
		if file := open(t, program); file.HasDebugInfo() || file.Symbol("leaf") != nil {
			t.Errorf("with the build id %s, another build's debug file is used", id)
		}
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	program, err := os.ReadFile(testenv.Compile(t, source))
	testenv.Must(t, err)
	const machineOffset, riscV = 18, 243
	foreign := slices.Clone(program)
	foreign[machineOffset] = riscV
	for want, contents := range map[string][]byte{"is not an ELF file": program[:40], "is not for x86-64": foreign} {
		if _, err := symbols.NewFile("sample", bytes.NewReader(contents)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestQueriesFindMangledNames(t *testing.T) {
	file := open(t, testenv.Compile(t, "testdata/names.cc"))
	listing := binutils(t, "nm", "-C", file.Path)
	for _, c := range []struct {
		name  string
		loose bool
		want  string // matches what nm calls them
	}{
		{"shapes::area", false, `shapes::area\(.*`}, {"shapes::area(int)", false, `shapes::area\(int\)`},
		{"area", false, `area\(\)`}, {"area", true, `(shapes::)?area\(.*`}, {"shapes::Box::grow", false, `shapes::Box<.*`},
	} {
		var got, want []arch.Addr
		for _, symbol := range file.Functions(symbols.NewQuery(c.name, c.loose)) {
			got = append(got, symbol.Start)
		}
		for _, m := range matches(t, `^(\w+) [TW] `+c.want+`$`, listing) {
			want = append(want, hex(t, m[1]))
		}
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Errorf("%+v finds %v, want %v", c, got, want)
		}
	}
}
