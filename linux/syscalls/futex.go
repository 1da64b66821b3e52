package syscalls

import (
	"github.com/backstep-dev/backstep/arch"
)

// Operations of futex.
const (
	futexWait = iota
	futexWake
	_
	futexRequeue
	futexCmpRequeue
	futexWakeOp
	futexLockPI
	futexUnlockPI
	futexTrylockPI
	futexWaitBitset
	futexWakeBitset
	futexWaitRequeuePI
	futexCmpRequeuePI
	futexLockPI2
	futexOperationMask = 0x7f
)

// Flags of an operation.
const (
	futexPrivate      = 0x80
	futexRealtime     = 0x100
	futexRobustUnlock = 0x200
	futexRobustList32 = 0x400
	// futexEffects are the bits of an operation that decide what it writes.
	futexEffects = lowHalf &^ (futexPrivate | futexRealtime)
)

var futexOperations = func() map[uint32]Call {
	operations := map[uint32]Call{
		futexWait: blocking(), futexWaitBitset: blocking(),
		futexWake: plain(), futexWakeBitset: plain(), futexRequeue: plain(), futexCmpRequeue: plain(),
		futexLockPI: blocking(futexWord(0)), futexLockPI2: blocking(futexWord(0)),
		futexUnlockPI: plain(futexWord(0)), futexTrylockPI: plain(futexWord(0)),
		futexWaitRequeuePI: blocking(futexWord(4)),
		futexCmpRequeuePI:  plain(futexWord(4)), futexWakeOp: plain(futexWord(4)),
	}
	// These also release the lock, and clear the robust list's pending pointer.
	for _, operation := range []uint32{futexWake, futexWakeBitset, futexUnlockPI} {
		operations[operation|futexRobustUnlock] = plain(futexWord(0), fixed(4, longSize))
		operations[operation|futexRobustUnlock|futexRobustList32] = plain(futexWord(0), fixed(4, intSize))
	}
	return operations
}()

// FutexRole says whether a call of futex is a plain wait, or a plain wake.
func FutexRole(args Args) (waits, wakes bool) {
	operation := uint32(args[1]) & futexOperationMask
	return operation == futexWait || operation == futexWaitBitset, operation == futexWake || operation == futexWakeBitset
}

// futex allows for the kernel's refusing a shared futex in a read-only anonymous page, even to wait.
func futex(args Args) Call {
	call := futexOperations[uint32(args[1]&futexEffects)]
	if args[1]&futexPrivate == 0 {
		return call.pinning(futexWord(0), futexWord(4))
	}
	return call
}

// addNode adds the word after a futex of the second interface, in which FUTEX2_NUMA has the kernel note a node.
func (c *collector) addNode(futex, flags uint64) {
	const size, numa, policy = 0x3, 0x4, 0x8
	const size32 = 2
	switch {
	case flags&lowHalf&^(size|numa|policy|futexPrivate) != 0, flags&numa != 0 && flags&size != size32:
		c.unknown = true
	case flags&numa != 0:
		c.add(Buffer{Fill: Shared, Parent: InArgs}, futex+intSize, intSize)
	}
}

// futexNode is for a call whose first argument is a futex, and whose fourth its flags.
var futexNode = output{expand: func(c *collector, _ output) { c.addNode(c.args[0], c.args[3]) }}

// futexNodes is for a call whose first argument is an array of futex_waitv.
func futexNodes(count func(Args) uint32) output {
	const entrySize, futexAt, flagsAt, maxEntries = 24, 8, 16, 128
	return output{expand: func(c *collector, _ output) {
		for i := range min(count(c.args), maxEntries) {
			entry := arch.Addr(c.args[0]) + arch.Addr(i)*entrySize
			c.addNode(c.word(entry+futexAt, longSize), c.word(entry+flagsAt, intSize))
		}
	}}
}

var futexCalls = map[string]Call{
	"futex":           plain().frequent(oneOf(1, futexEffects, futexWake, futexWakeBitset)).orChosen(futex),
	"futex_wake":      plain(futexNode).pinning(anywhere),
	"futex_wait":      blocking(futexNode).pinning(anywhere),
	"futex_requeue":   plain(futexNodes(func(Args) uint32 { return 2 })).pinning(anywhere).knowing(1, 0),
	"futex_waitv":     blocking(futexNodes(func(args Args) uint32 { return uint32(args[1]) })).pinning(anywhere).knowing(2, 0),
	"set_robust_list": plain(),
	"get_robust_list": plain(fixed(1, longSize), fixed(2, longSize)),
}
