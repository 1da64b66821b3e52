package stubtest

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestBadPacketsGetErrors(t *testing.T) {
	f := plain(t)
	program := f.compile(valuesSource)
	stub := f.stub("--once", program)
	client := f.dial(stub, "error-message+;xmlRegisters=i386")
	total := f.address(program, "total")
	for packet, want := range map[string]string{
		"m":                               "hexadecimal number",
		"m10":                             `expected ","`,
		"m0,8":                            "memory at 0x0",
		"mffffffffffffffff,8":             "memory",
		"m11111111111111111,8":            "64 bits",
		"M" + total + ",4:00":             "4 bytes of data",
		"M" + total + ",1:0":              "pairs",
		"X" + total + ",1:}":              "escape",
		"G00":                             "got 1 bytes",
		"pffff":                           "no register",
		"P0=00":                           "got 1 bytes",
		"Hgp7fffffff.7fffffff":            "no thread",
		"Hx0":                             "one of",
		"vCont":                           `expected ";"`,
		"vCont;q":                         "one of",
		"vCont;c:7fffffff":                "no thread",
		"vCont;t":                         "no thread",
		"vStopped":                        "non-stop",
		"Z0,0,1":                          "0x0",
		"Z0," + total + ",1;X5,00":        "5 pairs",
		"Z2," + total + ",0":              "at least one byte",
		"Z2,1000,ffffffffffff":            ".",
		"qXfer:auxv:read::0":              `expected ","`,
		"qXfer:features:read:other:0,100": "no description",
		"qRcmd,6":                         "pairs",
		"vAttach;0":                       ".",
		"vRun;zz":                         "the end",
		"vFile:pread:":                    "hexadecimal number",
		"QTDP:-1:0:R0":                    "has been defined",
		"QTBuffer:size:ffffffffff":        "at most",
		"QPassSignals:zz":                 "hexadecimal number",
		strings.Repeat("m", 1<<20):        "above the limit",
	} {
		client.Expect(packet, `E\..*`+want+".*")
	}
	client.SendRaw("$g#00")
	client.ExpectReply(`E\..*checksum.*`)
	client.SendRaw("noise$cut short")
	client.Expect("vMustReplyEmpty", "")
	client.Expect("qXfer:auxv:erase::0,1", "")
	client.Expect("vFile:close:2", "F-1,9") // the stub's own descriptors are not the client's
	client.Expect("c", "W03")
}

// Packets that only look at the target, or set things up, get one reply each however they are damaged.
func TestDamagedPacketsLeaveTheSessionWhole(t *testing.T) {
	f := plain(t)
	program := f.compile(valuesSource)
	client := f.dial(f.stub("--once", program), "multiprocess+")
	total := f.address(program, "total")
	samples := []string{
		"m" + total + ",8", "x" + total + ",8", "p10", "Hgp0.0", "Tp1.1", "qCRC:" + total + ",8", "qSearch:memory:" + total + ";8;a",
		"qXfer:libraries-svr4:read::0,100", "qXfer:exec-file:read:1:0,100", "qXfer:traceframe-info:read::0,100", "qSymbol:1:61",
		"qGetTLSAddr:p0.0,0,0", "QThreadOptions;3:p0.0", "QCatchSyscalls:0", "qMemoryRegionInfo:" + total, "qThreadStopInfo0",
		"QTDP:1:1000:D:1:1:X1,27-", "QTDP:-1:1000:SR1M-1,0,8X1,27", "QTDV:2:0:0:61", "QTDPsrc:1:1000:at:0:1:61", "QTro:0,1:2,3",
		"QTFrame:range:0:1", "QTFrame:0", "qTBuffer:0,10", "qTV:2", "qTP:1:1000", "QTNotes:user:61;", "qTfP", "QRestoreRegisterState:1",
	}
	const alphabet = "0129aff,,::;;-.pX\x00\xff"
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		packet := samples[random.IntN(len(samples))]
		for range random.IntN(4) {
			at := 1 + random.IntN(len(packet))
			added := strings.Repeat(string(alphabet[random.IntN(len(alphabet))]), random.IntN(3)*random.IntN(3))
			packet = packet[:at] + added + packet[min(at+random.IntN(3), len(packet)):]
		}
		client.Ask(packet)
	}
	client.OK("QThreadOptions;0")
	client.Expect("vCont;c", "W03.*")
}

func TestAcknowledgements(t *testing.T) {
	f := plain(t)
	conn, err := net.Dial("tcp", f.stub("--once --multi").Address)
	f.must(err)
	client := testenv.NewClient(t, conn)
	reply := testenv.Frame("W00")
	for _, exchange := range [][2]string{{"$?#00", "-"}, {testenv.Frame("?"), "+" + reply}, {"-", reply}} {
		client.SendRaw(exchange[0])
		got := make([]byte, len(exchange[1]))
		if _, err := io.ReadFull(client, got); string(got) != exchange[1] {
			t.Fatalf("%s was answered %q (%v), want %q", exchange[0], got, err, exchange[1])
		}
	}
}

func TestDialects(t *testing.T) {
	f := plain(t)
	program := f.compile(valuesSource)
	client := f.dial(f.stub("--once", program), "")
	client.Expect("?", `T05.*;thread:[0-9a-f]+;`)
	if size := len(client.Ask("g")) / 2; size != 560 {
		t.Errorf("a client without XML got %d bytes of registers, want 560", size)
	}
	total := f.address(program, "total")
	client.OK("M" + total + ",3:41247d")
	client.Expect("x"+total+",3", "bA}\x04}]")
	client.OK("x0,0")
	client.Expect("x"+total+",1", "A")
	client.Expect("qExecAndArgs", fmt.Sprintf("S;%x;;", program))
}

func TestLaterFeaturesReplaceEarlier(t *testing.T) {
	f := plain(t)
	client := f.dial(f.stub("--once", f.compile(valuesSource)), "multiprocess+;error-message+")
	client.Expect("qC", `QCp.*`)
	client.Ask("qSupported:swbreak+")
	client.Expect("qC", `QC[0-9a-f]+`)
	client.Expect("m0,1", "E01")
}

func TestThreadOptionsEndAtAnExec(t *testing.T) {
	f := plain(t)
	stub := f.stub("--once", testenv.Tool(t, "env", "coreutils"), f.compile(serviceSource), "1")
	client := f.dial(stub, "exec-events+;swbreak+")
	client.OK("QThreadOptions;1")
	client.Expect("c", "T05exec.*")
	client.OK("Z0," + f.address(f.compile(serviceSource), "serve") + ",1")
	stub.Send("")
	client.Expect("c", "T05swbreak.*") // and not the clone
}

func TestInterruptBetweenStepsIsKept(t *testing.T) {
	f := plain(t)
	stub := f.stub("--once", f.compile(serviceSource))
	client := f.dial(stub, "")
	client.SendRaw("\x03")
	client.Expect("c", "T02.*")
	f.must(stub.Stdin.Close())
	client.Expect("c", "W00")
}
