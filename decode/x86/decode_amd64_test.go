package x86_test

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/test/testenv"
)

func unhex(t testing.TB, text string) []byte {
	code, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return code
}

func decode(t testing.TB, text string) x86.Inst {
	inst, err := x86.Decode(unhex(t, text), x86.Mode64)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return inst
}

var (
	branchTarget = regexp.MustCompile(`^(?:bnd |cs |ds |addr32 |data16 |rex\.W )*(?:j\w+|call|loop\w*)(?:,p[nt])? +([0-9a-f]+)\b`)
	ripTarget    = regexp.MustCompile(`\(%rip\).*# ([0-9a-f]+)`)
)

func TestAgreesWithObjdump(t *testing.T) {
	objdump, gcc := testenv.Tool(t, "objdump", "binutils"), testenv.Tool(t, "gcc", "gcc")
	for _, library := range []struct {
		name, width string
		mode        x86.Mode
	}{
		{"libc.so.6", "-m64", x86.Mode64}, {"libm.so.6", "-m64", x86.Mode64},
		{"libstdc++.so.6", "-m64", x86.Mode64}, {"libc.so.6", "-m32", x86.Mode32},
	} {
		t.Run(library.name+library.width, func(t *testing.T) {
			path, _ := exec.Command(gcc, library.width, "-print-file-name="+library.name).Output()
			if !bytes.HasPrefix(path, []byte("/")) {
				testenv.Unavailable(t, "gcc %s has no %s (Debian packages g++ and gcc-multilib)", library.width, library.name)
			}
			listing, err := exec.Command(objdump, "-d", "--insn-width=15", string(bytes.TrimSpace(path))).Output()
			if err != nil {
				t.Fatal(err)
			}
			count := 0
			for lines := bufio.NewScanner(bytes.NewReader(listing)); lines.Scan(); {
				if fields := strings.Split(lines.Text(), "\t"); len(fields) == 3 && !strings.Contains(fields[2], "(bad)") {
					checkLine(t, fields, library.mode)
					count++
				}
			}
			if count < 50_000 {
				t.Errorf("objdump listed only %d instructions", count)
			}
		})
	}
}

func checkLine(t *testing.T, fields []string, mode x86.Mode) {
	pc, _ := strconv.ParseUint(strings.Trim(fields[0], " :"), 16, 64)
	code := unhex(t, fields[1])
	const fwait = 0x9b // objdump joins it to the next instruction
	if code[0] == fwait && len(code) > 1 {
		code = code[1:]
	}
	inst, err := x86.Decode(append(code, 0x90, 0x90, 0x90, 0x90), mode)
	if err != nil || inst.Len != len(code) {
		t.Fatalf("%q: length %d, %v", fields, inst.Len, err)
	}
	branch, relative := branchTarget.FindStringSubmatch(fields[2]), ripTarget.FindStringSubmatch(fields[2])
	if inst.Flow.Direct() != (branch != nil) || branch != nil && strconv.FormatUint(uint64(inst.Target(arch.Addr(pc))), 16) != branch[1] {
		t.Fatalf("%q: flow %d to %v", fields, inst.Flow, inst.Target(arch.Addr(pc)))
	}
	if inst.RIPRelative() != (relative != nil) ||
		relative != nil && strconv.FormatUint(uint64(inst.Address(&arch.Registers{Rip: pc})), 16) != relative[1] {
		t.Fatalf("%q: operand %+v", fields, inst)
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]error{
		"": x86.ErrTruncated, "48": x86.ErrTruncated, "e8 00 00": x86.ErrTruncated, "62 f1 7c 48 10": x86.ErrTruncated,
		"06": x86.ErrInvalid, "0f 04": x86.ErrInvalid, strings.Repeat("66", 15) + "90": x86.ErrInvalid,
	} {
		if _, err := x86.Decode(unhex(t, text), x86.Mode64); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", text, err, want)
		}
	}
}

func TestRelocation(t *testing.T) {
	for _, test := range []struct{ original, rebased, absolute string }{
		{"48 8b 05 10000000", "48 8b 86 10000000", "48 8b 04 25 78563412"},                            // mov rax
		{"4b 03 35 10000000", "4a 03 b7 10000000", "49 03 34 25 78563412"},                            // add rsi, with idle REX bits
		{"83 3d 10000000 07", "83 be 10000000 07", "83 3c 25 78563412 07"},                            // an immediate follows
		{"c4 c2 40 f2 35 10000000", "c4 e2 40 f2 b5 10000000", "c4 c2 40 f2 34 25 78563412"},          // andn esi, edi
		{"62 f1 7c 48 10 05 10000000", "62 f1 7c 48 10 86 10000000", "62 f1 7c 48 10 04 25 78563412"}, // EVEX
	} {
		inst, code := decode(t, test.original), unhex(t, test.original)
		if got := inst.Rebase(nil, code); !bytes.Equal(got, unhex(t, test.rebased)) {
			t.Errorf("%s rebased is % x, want %s", test.original, got, test.rebased)
		}
		if got := inst.Absolute(nil, code, 0x12345678); !bytes.Equal(got, unhex(t, test.absolute)) {
			t.Errorf("%s made absolute is % x, want %s", test.original, got, test.absolute)
		}
	}
}

func TestAccesses(t *testing.T) {
	regs := arch.Registers{Rip: 0x1000, Rsp: 0x8000, Rbp: 0x9000, Rsi: 0x100, Rdi: 0x200, Rax: 0x4000, Rcx: 1<<64 - 65, FsBase: 0x70000}
	for text, want := range map[string][]arch.Range{
		"48 8d 00":                nil,                                           // lea
		"50":                      {arch.Span(0x7ff8, 8)},                        // push
		"ff 10":                   {arch.Span(0x7ff8, 8), arch.Span(0x4000, 64)}, // call [rax]
		"8f 04 24":                {arch.Span(0x8000, 8), arch.Span(0x8008, 64)}, // pop [rsp]
		"c9":                      {arch.Span(0x9000, 8)},                        // leave
		"f3 48 a5":                {arch.Span(0x100, 8), arch.Span(0x200, 8)},    // rep movsq
		"48 0f ab 08":             {arch.Span(0x3ff0, 8)},                        // bts [rax], rcx
		"64 48 89 04 25 28000000": {arch.Span(0x70028, 64)},                      // mov fs:[0x28]
	} {
		inst := decode(t, text)
		if got, known := inst.Accesses(nil, &regs); !known || !slices.Equal(got, want) {
			t.Errorf("%s accesses %v (%v), want %v", text, got, known, want)
		}
	}
	scaled := decode(t, "62 f1 7c 48 11 40 01") // vmovups [rax+64]
	if got, _ := scaled.Accesses(nil, &regs); !slices.Contains(got, arch.Span(0x4040, 64)) {
		t.Errorf("a scaled displacement gives %v", got)
	}
	for _, text := range []string{"0f c7 20", "c4 e2 6d 90 04 88"} { // xsavec, vpgatherdd
		inst := decode(t, text)
		if _, known := inst.Accesses(nil, &regs); known {
			t.Errorf("%s: the registers do not tell its accesses", text)
		}
	}
}

func TestRangeExits(t *testing.T) {
	code := unhex(t, "74 10  e8 00010000  ff d0  75 f5") // je out; call out; call rax; jne start
	outside, inside := x86.RangeExits(code, arch.Span(0x100, 11), 0x107, x86.Mode64)
	if outside != nil || !slices.Equal(inside, []arch.Addr{0x107}) {
		t.Errorf("from the indirect call: %v and %v", outside, inside)
	}
	outside, inside = x86.RangeExits(code, arch.Span(0x100, 11), 0x109, x86.Mode64)
	if !slices.Equal(outside, []arch.Addr{0x10b, 0x112, 0x207}) || inside != nil {
		t.Errorf("from the loop's branch: %v and %v", outside, inside)
	}
}

// An instruction is its own bytes alone: what follows does not matter, and one byte less is too few.
func checkStandsAlone(t *testing.T, code []byte, mode x86.Mode) (x86.Inst, bool) {
	inst, err := x86.Decode(code, mode)
	if err != nil {
		return inst, false
	}
	if alone, err := x86.Decode(code[:inst.Len], mode); err != nil || alone != inst || inst.Len > x86.MaxLen {
		t.Fatalf("% x alone: %+v, %v", code[:inst.Len], alone, err)
	}
	if _, err := x86.Decode(code[:inst.Len-1], mode); err == nil {
		t.Fatalf("% x decodes without its last byte", code[:inst.Len])
	}
	return inst, true
}

func TestRandomBytes(t *testing.T) {
	random, code := rand.NewChaCha8([32]byte{}), make([]byte, 20)
	for i := range 200_000 {
		_, _ = random.Read(code)
		checkStandsAlone(t, code, x86.Mode(i%2))
	}
}

func FuzzInstruction(f *testing.F) {
	for _, seed := range []string{
		"4b 03 35 10000000", "c4 c2 40 f2 35 10000000", "62 f1 7c 48 10 05 10000000", "c5 f8 77", "f3 48 a5",
		"64 67 48 0f ab 0c 88", "66 0f 3a 0f 05 10000000 08", "8f e8 78 c0 05 10000000 01", "74 02 ff d0 75 fa",
	} {
		f.Add(unhex(f, seed))
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		for _, mode := range []x86.Mode{x86.Mode32, x86.Mode64} {
			x86.RangeExits(code, arch.Span(0x100, uint64(len(code))), 0x100, mode)
			if inst, ok := checkStandsAlone(t, code, mode); ok {
				inst.Accesses(nil, &arch.Registers{Rip: 0x1000, Rsp: 0x8000, Rcx: 1 << 63})
				if inst.RIPRelative() {
					checkRelocation(t, inst, code)
				}
			}
		}
	})
}

func checkRelocation(t *testing.T, inst x86.Inst, code []byte) {
	rebased, err := x86.Decode(inst.Rebase(nil, code), x86.Mode64)
	if err != nil || rebased.Len != inst.Len || rebased.Opcode != inst.Opcode || rebased.Imm != inst.Imm || rebased.Base != inst.Borrowable() {
		t.Errorf("% x rebased is %+v (%v)", code[:inst.Len], rebased, err)
	}
	if inst.Len == x86.MaxLen {
		return // there is no room for a SIB byte
	}
	absolute, err := x86.Decode(inst.Absolute(nil, code, 0x1234), x86.Mode64)
	if err != nil || absolute.Len != inst.Len+1 || absolute.Imm != inst.Imm || absolute.Address(&arch.Registers{Rip: 0x1000, R12: 1}) != 0x1234 {
		t.Errorf("% x made absolute is %+v (%v)", code[:inst.Len], absolute, err)
	}
}
