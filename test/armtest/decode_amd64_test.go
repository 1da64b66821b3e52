package armtest

import (
	"encoding/binary"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/arm"
	"github.com/backstep-dev/backstep/arch/arm64"
	"github.com/backstep-dev/backstep/test/armguest"
)

const condition = `\.?(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(\.[nw])?`

// What objdump's text says of an instruction.
var (
	isDirect    = regexp.MustCompile(`^(b|bl|blx|cbn?z|tbn?z)` + condition + `\t(?:.*, )?([0-9a-f]+) <`)
	isIndirect  = regexp.MustCompile(`^((bx|blx|br|blr|ret|tbb|tbh)` + condition + `(\t|$)|\w+(\.w)?\tpc,|(pop|ldm).*pc\})`)
	usesPC      = regexp.MustCompile(`\bpc\b|^adrp?\t|^ldr\t\w+, [0-9a-f]+ <`)
	isExclusive = regexp.MustCompile(`^(ldrex|strex|lda?x[rp]|stl?x[rp])`)
)

func TestDecodersAgreeWithObjdump(t *testing.T) {
	for _, c := range []struct {
		kind  armguest.Kind
		abi   *arch.ABI
		flags []string
	}{{armguest.ARM64, arm64.ABI, nil}, {armguest.ARMHF, arm.ABI, []string{"-marm"}}} {
		t.Run(c.kind.Name, func(t *testing.T) {
			// A static program has the symbols that tell code from data. Debian's libc for armhf is Thumb-2, with some ARM.
			program := c.kind.Compile(t, filepath.Join("..", "inferiortest", "testdata", "scenarios.c"), append(c.flags, "-O2", "-static")...)
			count := 0
			for line := range strings.Lines(hostOutput(t, exec.Command(c.kind.Tool(t, "objdump"), "-d", program))) {
				if columns := strings.SplitN(strings.TrimSpace(line), "\t", 3); len(columns) == 3 && columns[2][0] != '.' {
					checkInstruction(t, c.abi, columns)
					count++
				}
			}
			if count < 50_000 {
				t.Errorf("only %d instructions were compared", count)
			}
		})
	}
}

func hex(text string) arch.Addr {
	value, _ := strconv.ParseUint(text, 16, 64) // then the comparison fails
	return arch.Addr(value)
}

// checkInstruction takes the address, the bytes and the text.
func checkInstruction(t *testing.T, abi *arch.ABI, columns []string) {
	pc := hex(strings.TrimSuffix(columns[0], ":"))
	var code []byte
	for _, unit := range strings.Fields(columns[1]) {
		code = append(code, binary.LittleEndian.AppendUint32(nil, uint32(hex(unit)))[:len(unit)/2]...)
		if len(unit) == 4 {
			pc |= abi.ModeBit
		}
	}
	text, _, _ := strings.Cut(columns[2], "\t@")
	inst, err := abi.Decode(code, pc)
	direct := isDirect.FindStringSubmatch(text)
	indirect := arch.IndirectJump <= inst.Flow && inst.Flow <= arch.Return
	switch {
	case err != nil || inst.Len != len(code),
		inst.Flow.Direct() != (direct != nil),
		direct != nil && inst.Target&^abi.ModeBit != hex(direct[len(direct)-1]),
		direct == nil && indirect != isIndirect.MatchString(text),
		inst.Movable && !indirect && usesPC.MatchString(text),
		(inst.Flow == arch.Syscall) != strings.HasPrefix(text, "svc"),
		(inst.Exclusive != arch.NotExclusive) != isExclusive.MatchString(text):
		t.Errorf("%q gave %+v (%v)", columns, inst, err)
	}
}
