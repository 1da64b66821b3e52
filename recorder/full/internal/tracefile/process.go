//go:build amd64

package tracefile

import (
	"math"
	"time"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// MaxDescriptors is how many a Process section lists.
const MaxDescriptors = 4096

// EncodeProcess writes a Process section. The Part of its origin is the stream.
func EncodeProcess(e *recfile.Encoder, p *recorder.Process) {
	e.Number(0) // the part needs nothing that format 2 began without
	e.Number(uint64(p.Parent), uint64(p.Origin.Kind), uint64(p.Origin.Part), uint64(p.Origin.Tick), uint64(p.Began))
	e.Signed(p.Date.UnixNano())
	e.Text(p.Directory)
	e.Number(uint64(len(p.Arguments)))
	for _, argument := range p.Arguments {
		e.Bytes([]byte(argument))
	}
	e.Number(uint64(len(p.Descriptors)))
	for _, file := range p.Descriptors {
		e.Bytes(EncodeDescriptor(file))
	}
}

func (p *Part) takeProcess(d *recfile.Decoder) {
	const maxNeeds = 64
	p.needs = recfile.List(d, maxNeeds, "needs", d.Text)
	p.Process = recorder.Process{
		Parent: ptrace.TID(d.AtMost(math.MaxInt32, "a process's id")),
		Origin: recorder.Origin{
			Kind: recorder.OriginKind(d.AtMost(math.MaxUint8, "the kind of an origin")),
			Part: int(d.AtMost(math.MaxInt32, "a part's number")), Tick: decodeTick(d),
		},
		Began: decodeTime(d), Date: time.Unix(0, d.Signed()), Directory: d.Text(),
		Arguments: recfile.List(d, math.MaxInt32, "arguments", func() string { return string(d.Bytes()) }),
	}
	p.Process.Descriptors = recfile.List(d, math.MaxInt32, "descriptors", func() procfs.OpenFile {
		file, err := DecodeDescriptor(d.Bytes())
		if err != nil {
			d.Fail("%w", err)
		}
		return file
	})
}

func decodeTime(d *recfile.Decoder) clock.Time { return clock.Time(d.AtMost(math.MaxInt64, "a time")) }

// EncodeDescriptor returns the bytes of an eventlog.Descriptor note.
func EncodeDescriptor(f procfs.OpenFile) []byte {
	var e recfile.Encoder
	e.Number(uint64(f.FD), uint64(f.Mode), f.Device, f.Inode, f.PeerInode, uint64(f.PeerPID))
	e.Text(f.Name)
	e.Text(f.Local)
	e.Text(f.Remote)
	return e
}

// DecodeDescriptor is the inverse of EncodeDescriptor.
func DecodeDescriptor(data []byte) (procfs.OpenFile, error) {
	d := recfile.NewDecoder(data)
	file := procfs.OpenFile{
		FD: int(d.AtMost(math.MaxInt32, "a descriptor")), Mode: uint32(d.AtMost(math.MaxUint16, "a file's mode")),
		Device: d.Number(), Inode: d.Number(), PeerInode: d.Number(), PeerPID: ptrace.TID(d.AtMost(math.MaxInt32, "a process's id")),
		Name: d.Text(), Local: d.Text(), Remote: d.Text(),
	}
	return file, d.Err()
}
