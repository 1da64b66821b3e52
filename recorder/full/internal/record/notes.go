//go:build amd64

package record

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// Replay needs none of a call's notes. They let it be listed without a replay, and tell who is at a descriptor's other end.

// input is what one of a call's arguments pointed to.
type input struct {
	arg  int
	kind syscalls.InputKind
	data []byte
}

// readInputs keeps a call's inputs. Once the kernel has had the call, those that it may have overwritten are left out.
func (c *call) readInputs(a *addressSpace, performed bool) {
	signature := c.Signature()
	for n := range len(signature) {
		kind := syscalls.InputKind(signature[n])
		if kind == syscalls.NoInput {
			continue
		}
		data, ok := signature.ReadInput(n, c.args, a.Memory)
		read := arch.Span(arch.Addr(c.args[n]), uint64(len(data))+1)
		if ok && (!performed || !slices.ContainsFunc(c.buffers, func(b syscalls.Buffer) bool { return b.Overlaps(read) })) {
			c.inputs = append(c.inputs, input{n, kind, data})
		}
	}
}

// withNotes adds those of the current task's call, whose outputs are in place.
func (c *call) withNotes(a *addressSpace, record eventlog.Record) eventlog.Record {
	result := record.Header().Result
	for _, in := range c.inputs {
		if kept, ok := in.kind.Kept(in.data, result); ok && syscalls.Errno(result) != unix.EFAULT {
			record = record.With(eventlog.Input, arch.Addr(in.arg), kept)
		}
	}
	named := descriptorCalls[c.number]
	if errno := syscalls.Errno(result); named == nil || errno != 0 && errno != unix.EINPROGRESS {
		return record
	}
	for _, fd := range named(a, c) {
		if file, err := procfs.ReadOpenFile(a.Current, int(fd)); err == nil {
			record = record.With(eventlog.Descriptor, 0, tracefile.EncodeDescriptor(file))
		}
	}
	return record
}

// descriptorCalls gives the descriptors that a call makes or connects, where its arguments do not tell what they name.
var descriptorCalls = map[uint64]func(*addressSpace, *call) []int32{
	unix.SYS_OPEN: openedForWriting, unix.SYS_OPENAT: openedForWriting, unix.SYS_CREAT: resultDescriptor, unix.SYS_OPENAT2: resultDescriptor,
	unix.SYS_OPEN_BY_HANDLE_AT: resultDescriptor, unix.SYS_PIDFD_GETFD: resultDescriptor, unix.SYS_MEMFD_CREATE: resultDescriptor,
	unix.SYS_ACCEPT: resultDescriptor, unix.SYS_ACCEPT4: resultDescriptor,
	unix.SYS_CONNECT: firstDescriptor, unix.SYS_BIND: firstDescriptor,
	unix.SYS_PIPE: descriptorPair(0), unix.SYS_PIPE2: descriptorPair(0), unix.SYS_SOCKETPAIR: descriptorPair(3),
	unix.SYS_RECVMSG: receivedDescriptors,
}

func resultDescriptor(_ *addressSpace, c *call) []int32 { return []int32{int32(c.result)} }

func firstDescriptor(_ *addressSpace, c *call) []int32 { return []int32{int32(c.args[0])} }

// openedForWriting leaves out the other opens, since most of them never reach the stub.
func openedForWriting(a *addressSpace, c *call) []int32 {
	if c.Kind != syscalls.Opens {
		return nil
	}
	return resultDescriptor(a, c)
}

func descriptorPair(arg int) func(*addressSpace, *call) []int32 {
	return func(a *addressSpace, c *call) []int32 {
		pair := a.Word(arch.Addr(c.args[arg]))
		return []int32{int32(pair), int32(pair >> 32)}
	}
}

func receivedDescriptors(a *addressSpace, c *call) (fds []int32) {
	const controlAt, maxControl = 32, 64 << 10
	control := a.ReadSome(arch.Span(arch.Addr(c.args[1])+controlAt, 16))
	if len(control) < 16 {
		return nil
	}
	addr, size := binary.LittleEndian.Uint64(control), binary.LittleEndian.Uint64(control[8:])
	messages, _ := unix.ParseSocketControlMessage(a.ReadSome(arch.Span(arch.Addr(addr), min(size, maxControl)))) // the kernel wrote them
	for _, message := range messages {
		if message.Header.Level != unix.SOL_SOCKET || message.Header.Type != unix.SCM_RIGHTS {
			continue
		}
		for data := message.Data; len(data) >= 4; data = data[4:] {
			fds = append(fds, int32(binary.LittleEndian.Uint32(data)))
		}
	}
	return fds
}
