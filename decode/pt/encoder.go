package pt

import (
	"cmp"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Encoder writes the packets that a processor would for a thread's control flow.
// The zero value is ready, with tracing off. Set its options before the first call.
type Encoder struct {
	PSBPeriod           int  // bytes between PSBs; 0 means 4096
	NoReturnCompression bool // every return gets a TIP
	DeferTIPs           bool // a TIP waits until the TNT under way is full
	LongTNTs            bool
	// KeepCalls compresses returns to calls that are older than a return which went astray, as a
	// retpoline's does. The manual allows that, but libipt cannot follow it.
	KeepCalls bool

	out      []byte
	psbDue   int // the length of out from which a PSB is due
	lastIP   uint64
	enabled  bool
	mode     x86.Mode
	toldMode bool
	tsc      uint64
	branches uint64
	count    uint8
	deferred []arch.Addr
	calls    returnStack[arch.Addr]
}

// Take returns the bytes written since it was last called. They end with a whole packet.
func (e *Encoder) Take() []byte {
	e.flush()
	out := e.out
	e.out, e.psbDue = nil, e.psbDue-len(out)
	return out
}

// Packet writes any packet without an IP, after the branches so far.
func (e *Encoder) Packet(p Packet) {
	e.flush()
	e.out = p.Append(e.out)
}

// SetTime sets the TSC that later PSBs carry. It writes nothing.
func (e *Encoder) SetTime(tsc uint64) { e.tsc = tsc }

// Time writes a TSC packet, and does what SetTime does.
func (e *Encoder) Time(tsc uint64) {
	e.tsc = tsc
	e.Packet(Packet{Kind: TSC, Payload: tsc})
}

// SetMode sets the width of the code at the target of the next Enable, Indirect or Divert.
func (e *Encoder) SetMode(mode x86.Mode) {
	e.mode, e.toldMode = mode, e.toldMode && mode == e.mode
}

func (e *Encoder) tellMode() {
	if !e.toldMode {
		e.toldMode = true
		e.Packet(Packet{Kind: ModeExec, Payload: [...]uint64{x86.Mode64: execLong, x86.Mode32: execDefault}[e.mode]})
	}
}

// Sync writes a PSB. If tracing is on, ip is the next instruction to run.
func (e *Encoder) Sync(ip arch.Addr) {
	e.Packet(Packet{Kind: PSB})
	// The next address is written whole: perf would complete a short one from before the PSB.
	e.lastIP, e.calls.depth, e.toldMode = 1<<63, 0, false
	if e.tsc != 0 {
		e.Time(e.tsc)
	}
	if e.enabled {
		e.tellMode()
		e.address(FUP, ip)
	}
	e.Packet(Packet{Kind: PSBEND})
	e.psbDue = len(e.out) + cmp.Or(e.PSBPeriod, 4096)
}

func (e *Encoder) syncIfDue(ip arch.Addr) {
	if len(e.out) >= e.psbDue {
		e.Sync(ip)
	}
}

// Enable begins tracing at ip.
func (e *Encoder) Enable(ip arch.Addr) {
	e.syncIfDue(ip)
	e.flush()
	e.tellMode()
	e.address(TIPPGE, ip)
	e.enabled = true
}

// Disable ends tracing with the next instruction that needs a packet, such as a system call.
func (e *Encoder) Disable() {
	e.Packet(Packet{Kind: TIPPGD})
	e.enabled = false
}

// Leave ends tracing with a branch to an address that the filters exclude.
func (e *Encoder) Leave(to arch.Addr) {
	e.flush()
	e.address(TIPPGD, to)
	e.enabled = false
}

// Paging notes a MOV CR3.
func (e *Encoder) Paging(cr3 uint64) { e.Packet(Packet{Kind: PIP, Payload: cr3 >> 5 << 1}) }

// Interrupt ends tracing before the instruction at ip completes.
func (e *Encoder) Interrupt(ip arch.Addr) {
	e.flush()
	e.address(FUP, ip)
	e.Disable()
}

// Divert is an interrupt whose handler is traced too.
func (e *Encoder) Divert(from, to arch.Addr) {
	e.flush()
	e.address(FUP, from)
	e.tellMode()
	e.address(TIP, to)
}

// Overflow says that packets were lost. If tracing is on, it goes on at ip.
func (e *Encoder) Overflow(ip arch.Addr) {
	e.Packet(Packet{Kind: OVF})
	e.calls.depth = 0
	if e.enabled {
		e.lastIP = ^uint64(ip) // decoders differ on whether OVF resets it
		e.address(FUP, ip)
	}
}

// Executed notes that the instruction at pc ran, and that the one at next is to follow.
// Only branches need be told.
func (e *Encoder) Executed(inst *x86.Inst, pc, next arch.Addr) {
	end := pc + arch.Addr(inst.Len)
	switch _, exit := classify(inst); exit {
	case exitConditional:
		e.Branch(next != end, next)
	case exitCall:
		e.Call(end)
	case exitIndirectCall:
		e.Call(end)
		e.Indirect(next)
	case exitIndirect:
		e.Indirect(next)
	case exitReturn:
		e.Return(next)
	}
}

// Branch notes a conditional branch, after which the instruction at next runs.
func (e *Encoder) Branch(taken bool, next arch.Addr) {
	e.branches <<= 1
	if taken {
		e.branches |= 1
	}
	e.count++
	if e.count == maxLongTNT || e.count == maxShortTNT && !e.LongTNTs {
		e.flush()
		e.syncIfDue(next)
	}
}

// Call notes a near call that would return to an address. An indirect one then needs Indirect.
// Leave out a direct call to the next instruction.
func (e *Encoder) Call(returnTo arch.Addr) { e.calls.push(returnTo) }

// Indirect notes an indirect or far branch.
func (e *Encoder) Indirect(to arch.Addr) {
	if e.DeferTIPs && e.count > 0 && e.toldMode && len(e.deferred) < maxDeferred {
		e.deferred = append(e.deferred, to)
		return
	}
	e.tip(to)
}

// Return notes a near return.
func (e *Encoder) Return(to arch.Addr) {
	if !e.NoReturnCompression && e.calls.depth > 0 && e.calls.newest() == to {
		e.calls.pop()
		e.Branch(true, to)
		return
	}
	e.calls.pop()
	if !e.KeepCalls {
		e.calls.depth = 0
	}
	e.tip(to)
}

func (e *Encoder) tip(to arch.Addr) {
	e.flush()
	e.tellMode()
	e.address(TIP, to)
	e.syncIfDue(to)
}

const (
	maxShortTNT = 6
	maxLongTNT  = 47
	maxDeferred = 8
)

func (e *Encoder) flush() {
	if e.count == 0 {
		return
	}
	if e.count <= maxShortTNT {
		e.out = append(e.out, shortTNT(e.branches, e.count))
	} else {
		e.out = Packet{Kind: LongTNT, Payload: e.branches, Detail: e.count}.Append(e.out)
	}
	for _, to := range e.deferred {
		e.address(TIP, to)
	}
	e.branches, e.count, e.deferred = 0, 0, e.deferred[:0]
}

// address writes a packet with an IP in its shortest form.
func (e *Encoder) address(kind Kind, addr arch.Addr) {
	p := Packet{Kind: kind, Payload: uint64(addr), Detail: ipFull}
	switch changed := p.Payload ^ e.lastIP; {
	case changed>>16 == 0:
		p.Detail = ipLow16
	case changed>>32 == 0:
		p.Detail = ipLow32
	case int64(addr)<<16>>16 == int64(addr):
		p.Detail = ipExtended48
	}
	e.out, e.lastIP = p.Append(e.out), p.Payload
}
