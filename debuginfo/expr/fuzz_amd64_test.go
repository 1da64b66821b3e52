package expr_test

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/unwind"
	"github.com/backstep-dev/backstep/test/testenv"
)

// thread has 7 in rdi, and in each byte of memory, but for the first page, the low byte of its address.
type thread struct{ pc arch.Addr }

func (t thread) Registers() *arch.Registers {
	return &arch.Registers{Rip: uint64(t.pc), Rsp: 0x7000_0000, Rbp: 0x7000_0100, Rdi: 7, Rsi: 0x5000}
}

func (thread) ExtraRegisters() (arch.ExtraRegisters, error) {
	return make(arch.ExtraRegisters, 512), nil
}

func (thread) Read(addr arch.Addr, buffer []byte) error {
	if addr < arch.PageSize {
		return errors.New("not mapped")
	}
	for i := range buffer {
		buffer[i] = byte(addr) + byte(i)
	}
	return nil
}

// sample builds a file of a few KiB, so that most changes to it land in something that is parsed.
func sample(t testing.TB, flags ...string) []byte {
	flags = append(flags, "-O2", "-shared", "-fPIC", "-nostdlib", "-Wl,-N,-z,norelro,--build-id=none")
	data, err := os.ReadFile(testenv.Compile(t, "testdata/sample.cc", flags...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func load(t testing.TB, data []byte) *symbols.File {
	file, err := symbols.NewFile("/nowhere/sample", bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func envAt(scope *symbols.Scope, file *symbols.File) expr.Env {
	image := symbols.Image{File: file}
	return expr.Env{Space: &symbols.Space{Images: []symbols.Image{image}}, Image: image, Scope: scope, Returning: scope}
}

func evaluate(text string, env expr.Env) (any, error) {
	e, err := expr.Compile(text, env)
	if err != nil {
		return nil, err
	}
	at := thread{env.Scope.PC}
	if e.IsScalar() {
		_, _ = e.Test(at)
	}
	_, _ = e.Extent(at)
	return e.Value(at), nil
}

func atVisit(t testing.TB) expr.Env {
	file := load(t, sample(t))
	return envAt(file.ScopeAt(file.Symbol("visit").Start), file)
}

func TestNestedChoicesTakeLinearTime(t *testing.T) {
	if got, err := evaluate(strings.Repeat("n == 0 ? 0 : ", 100)+"n", atVisit(t)); got != int64(7) {
		t.Errorf("got %#v (%v), want 7", got, err)
	}
}

func FuzzExpression(f *testing.F) {
	for _, seed := range []string{
		`(unsigned long *)p->pair['\0'] ? "x\q" : 1.5e3`, `*p`, `p->next[n - 1].label == "a" && !p->flags || ~$rdi >> 3`,
		`(item *)$sp - &all[1] + $xmm0 * $retval`, `(float)all[0].delta / -0x7fULL % per_thread`, `shapes::GREEN <= (char)$arg9`,
	} {
		f.Add(seed)
	}
	env := atVisit(f)
	f.Fuzz(func(t *testing.T, text string) {
		if value, err := evaluate(text, env); (value == nil) == (err == nil) {
			t.Errorf("got %v and %v", value, err)
		}
	})
}

// FuzzELFAndDWARF asks a damaged file all that a trace would.
func FuzzELFAndDWARF(f *testing.F) {
	for _, flags := range [][]string{{"-gdwarf-5"}, {"-gdwarf-4", "-fno-asynchronous-unwind-tables", "-fno-exceptions"}, {"-gz"}, {"-fdebug-types-section"}} {
		data := sample(f, flags...)
		if scopes, _ := load(f, data).Line("sample.cc", 1); len(scopes) == 0 {
			f.Fatalf("with %s the seed has no lines", flags)
		}
		f.Add(data)
	}
	f.Fuzz(func(_ *testing.T, data []byte) {
		file, err := symbols.NewFile("/nowhere/sample", bytes.NewReader(data))
		if err != nil {
			return
		}
		file.Names(true)
		file.Sources()
		file.BuildID()
		file.Imports("outside")
		file.Slots("", 1)
		file.StaticProbes()
		scopes, _ := file.Line("sample.cc", 30)
		scopes = append(scopes, file.Inlined(symbols.NewQuery("twice", true))...)
		for _, function := range file.Functions(symbols.NewQuery("visit", true)) {
			scopes = append(scopes, file.ScopeAt(function.Start), file.ScopeAt(function.Start).Body(), file.ScopeAt(function.End-1))
		}
		for _, scope := range scopes[:min(len(scopes), 8)] {
			inspect(scope, file)
		}
	})
}

func inspect(scope *symbols.Scope, file *symbols.File) {
	scope.Place()
	scope.Outermost().FrameSize()
	if row, at := file.Row(scope.PC), (thread{scope.PC}); row != nil {
		_ = row.Step(new(unwind.Innermost(at.Registers(), at)))
	}
	for _, text := range []string{"n", "*p", "parts", "all", "all[1].pair[0] + p->delta", "per_thread", "GREEN", "*(item *)4096", "$retval"} {
		_, _ = evaluate(text, envAt(scope, file))
	}
}

// sectionOf returns a section's bytes within data.
func sectionOf(t *testing.T, data []byte, name string) []byte {
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	s := file.Section(name)
	return data[s.Offset:][:s.FileSize]
}

// The library would allocate a terabyte, which ends the process with no panic to catch.
func TestHugeCountOfDirectoriesLosesOnlyTheLines(t *testing.T) {
	const opcodeBaseAt, formatSize = 17, 3
	data := sample(t, "-gdwarf-5")
	header := sectionOf(t, data, ".debug_line")
	binary.PutUvarint(header[opcodeBaseAt+int(header[opcodeBaseAt])+formatSize:], 1<<36)
	file := load(t, data)
	if got := file.Places(file.Symbol("visit").Start); len(got) != 1 || got[0] != (symbols.Place{Function: "visit"}) {
		t.Errorf("got %+v, want the function with no line", got)
	}
}

func TestUnitThatStopsInTheMiddleOfANumberKeepsItsEntries(t *testing.T) {
	const moreFollows = 0x80
	data := sample(t, "-gdwarf-5")
	info := sectionOf(t, data, ".debug_info")
	info[len(info)-1] = moreFollows
	file := load(t, data)
	if copies := file.Inlined(symbols.NewQuery("twice", true)); len(copies) == 0 || len(file.Sources()) == 0 {
		t.Errorf("got %d inlined copies and the sources %q, want some of each", len(copies), file.Sources())
	}
}

func TestEntryOutsideAnyUnitIsIgnored(t *testing.T) {
	const hasChildren = 1
	data := sample(t, "-gdwarf-5")
	abbreviations := sectionOf(t, data, ".debug_abbrev")
	abbreviations[bytes.Index(abbreviations, []byte{byte(dwarf.TagCompileUnit), hasChildren, byte(dwarf.AttrProducer)})] = byte(dwarf.TagEnumerator)
	if file := load(t, data); file.Sources() != nil || file.Symbol("visit") == nil {
		t.Errorf("got the sources %q, want only the symbols", file.Sources())
	}
}

func TestSectionThatClaimsToExpandHugelyIsNotRead(t *testing.T) {
	const sizeAt = 8
	data := sample(t, "-gz")
	binary.LittleEndian.PutUint64(sectionOf(t, data, ".debug_info")[sizeAt:], 1<<40)
	if file := load(t, data); file.Sources() != nil || file.Symbol("visit") == nil {
		t.Errorf("got the sources %q, want only the symbols", file.Sources())
	}
}
