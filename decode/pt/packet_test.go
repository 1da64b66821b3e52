package pt_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/test/pttest"
)

const psb = "02820282028202820282028202820282 "

func unhex(text string) []byte {
	return pttest.Must(hex.DecodeString(strings.Join(strings.Fields(text), "")))
}

func readPackets(data []byte, cpu pt.CPU) (packets []pt.Packet, errs []error) {
	reader, batch := pt.NewPacketReader(data, cpu), make([]pt.Packet, 100)
	for {
		n, err := reader.Read(batch)
		if packets = append(packets, batch[:n]...); err == io.EOF {
			return packets, errs
		} else if err != nil {
			errs = append(errs, err)
		}
	}
}

// One stream, since addresses and blocks carry over from packet to packet.
var everyPacket = [][2]string{
	{psb, "PSB"},
	{"00", "PAD"},
	{"04", "TNT N"},
	{"d6", "TNT TNTNTT"},
	{"02a3 010200000000", "TNT NNNNNNNNT"},
	{"cd 8877665544332211", "TIP ip=0x1122334455667788"},
	{"2d 0100", "TIP ip=0x1122334455660001"},
	{"01", "TIP.PGD ip=none"},
	{"51 04030201", "TIP.PGE ip=0x1122334401020304"},
	{"9d 060504030281", "FUP ip=0x1122810203040506"},
	{"61 060504030281", "TIP.PGD ip=0xffff810203040506"},
	{psb, "PSB"},
	{"2d 0100", "TIP ip=0x1"},
	{"0243 010100000000", "PIP cr3=0x1000 nr=1"},
	{"99 05", "MODE.Exec cs.l=1 cs.d=0 if=1"},
	{"99 22", "MODE.TSX intx=0 abort=1"},
	{"0283", "TraceStop"},
	{"0203 2500", "CBR ratio=0x25"},
	{"19 01020304050607", "TSC tsc=0x7060504030201"},
	{"59 fe", "MTC ctc=0xfe"},
	{"0273 3412 00 ff01", "TMA ctc=0x1234 fc=0x1ff"},
	{"fb", "CYC cycles=0x1f"},
	{"0f 03 02", "CYC cycles=0x1021"},
	{"02c8 0100000080", "VMCS base=0x8000000001000"},
	{"02f3", "OVF"},
	{"0223", "PSBEND"},
	{"02c388 0100000000000080", "MNT payload=0x8000000000000001"},
	{"0212 01020304", "PTW ip=0 payload=0x4030201"},
	{"02b2 0102030405060708", "PTW ip=1 payload=0x807060504030201"},
	{"02e2", "EXSTOP ip=1"},
	{"02c2 20000000 01000000", "MWAIT hints=0x20 ext=0x1"},
	{"0222 8021", "PWRE hw=1 cstate=0x2 substate=0x1"},
	{"02a2 1604000000", "PWRX last=0x1 deepest=0x6 wake=0x4"},
	{"0263 81", "BBP sz=1 type=0x1"},
	{"14 01020304", "BIP id=0x2 payload=0x4030201"},
	{"0263 04", "BBP sz=0 type=0x4"},
	{"0c 0102030405060708", "BIP id=0x1 payload=0x807060504030201"},
	{"0233", "BEP ip=0"},
	{"14", "TNT NTN"},
	{"0213 810e", "CFE ip=1 type=0x1 vector=0xe"},
	{"0253 01 0102030405060708", "EVD id=0x1 payload=0x807060504030201"},
	{"d9 8003", "TRIG ip=1 mult=0 trbv=0x3 icnt=0x0"},
	{"d9 4001 3412", "TRIG ip=0 mult=0 trbv=0x1 icnt=0x1234"},
}

func everyPacketBytes() (data []byte) {
	for _, row := range everyPacket {
		data = append(data, unhex(row[0])...)
	}
	return data
}

func TestEveryPacketReadsAndWrites(t *testing.T) {
	packets, errs := readPackets(everyPacketBytes(), pt.CPU{})
	if len(errs) > 0 || len(packets) != len(everyPacket) {
		t.Fatalf("%d packets, want %d: %v", len(packets), len(everyPacket), errs)
	}
	for i, row := range everyPacket {
		if got := packets[i].String(); got != row[1] {
			t.Errorf("%s reads as %q, want %q", row[0], got, row[1])
		}
		if got := packets[i].Append(nil); !bytes.Equal(got, unhex(row[0])) {
			t.Errorf("%s is written as %x, want %s", row[1], got, row[0])
		}
	}
}

func TestCutPacketGivesItsOffset(t *testing.T) {
	data := everyPacketBytes()
	whole, _ := readPackets(data, pt.CPU{})
	for _, p := range whole[1:] {
		for size := 1; size < int(p.Size); size++ {
			_, errs := readPackets(data[:p.Offset+size], pt.CPU{})
			var where *pt.Error
			if len(errs) != 1 || !errors.Is(errs[0], pt.ErrCut) || !errors.As(errs[0], &where) || where.Offset != p.Offset {
				t.Errorf("%d bytes of %v at %#x: %v", size, p, p.Offset, errs)
			}
		}
	}
}

func TestBadPacketResynchronises(t *testing.T) {
	for _, bad := range []string{"02ff", "ad", "9940", "02c300", "02a3000000000000", "ffffffffffffffffffffffff"} {
		packets, errs := readPackets(unhex("1234"+psb+bad+"04 04 0282"+psb+"06"), pt.CPU{})
		if len(errs) != 1 || errs[0].Error() != "offset 0x12: not a valid packet" || len(packets) != 3 || packets[2].String() != "TNT T" {
			t.Errorf("%s: %v, %v", bad, packets, errs)
		}
	}
}

// The figures are libipt's.
func TestRealCaptures(t *testing.T) {
	for name, want := range map[string]struct {
		kinds             map[string]int
		branches          int
		firstTSC, lastTSC uint64
	}{
		"dynamorio-hello/trace.pt": {map[string]int{
			"PAD": 45, "PSB": 1, "PSBEND": 1, "FUP": 1, "TIP.PGE": 3, "TIP.PGD": 3, "MODE": 1, "CBR": 1, "TSC": 1, "TMA": 1, "MTC": 538, "CYC": 545,
		}, 0, 13406382047626722, 13406382047626722},
		"quipper-perfdata/cpu0.pt": {map[string]int{
			"PAD": 874, "PSB": 1, "PSBEND": 1, "FUP": 10, "TIP": 505, "TIP.PGE": 1, "TIP.PGD": 1, "TNT": 8242, "MODE": 2, "PIP": 15, "CBR": 1, "TSC": 1, "TMA": 1, "MTC": 325,
		}, 47456, 808742735848, 808742735848},
		"quipper-perfdata/cpu3.pt": {map[string]int{
			"PAD": 19142, "PSB": 9, "PSBEND": 9, "FUP": 139, "TIP": 11534, "TIP.PGE": 9, "TIP.PGD": 9, "TNT": 61274, "MODE": 32, "PIP": 426, "CBR": 23, "TSC": 23, "TMA": 23, "MTC": 2477,
		}, 329792, 808741436466, 808742660698},
	} {
		data := pttest.Must(os.ReadFile(pttest.Capture(t, name)))
		packets, errs := readPackets(data, pt.CPU{})
		kinds, branches := map[string]int{}, 0
		var times []uint64
		var written []byte
		for _, p := range packets {
			kinds[strings.TrimSuffix(strings.TrimSuffix(p.Kind.String(), ".Exec"), ".TSX")]++
			if written = p.Append(written); p.Kind == pt.TNT {
				branches += int(p.Detail)
			} else if p.Kind == pt.TSC {
				times = append(times, p.Payload)
			}
		}
		if len(errs) > 0 || !maps.Equal(kinds, want.kinds) || branches != want.branches || times[0] != want.firstTSC || times[len(times)-1] != want.lastTSC {
			t.Errorf("%s: %v, %d branches, times %v, %v", name, kinds, branches, times, errs)
		}
		if !bytes.Equal(written, data) {
			t.Errorf("%s: its packets are not written back as they were", name)
		}
	}
}
