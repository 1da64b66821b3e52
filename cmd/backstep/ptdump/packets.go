package ptdump

import (
	"io"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
)

// packetList is the view --packets.
type packetList struct{ out *output }

func (packetList) finish() error { return nil }

func (l packetList) show(t *trace) error {
	packets := make([]pt.Packet, 1024)
	return l.out.eachPiece(t.Streams, func(_ *perfdata.Stream, piece []byte) error {
		reader := pt.NewPacketReader(piece, t.Config.CPU)
		for reader.Offset() < len(piece) && l.out.err() == nil {
			start := reader.Offset()
			n, err := reader.Read(packets)
			for _, p := range packets[:n] {
				l.out.printf("0x%08x %v\n", p.Offset, p)
			}
			if err != nil && err != io.EOF {
				l.out.printf("# gap: %v\n", err)
				l.out.addGaps(err)
			}
			l.out.progress.add(reader.Offset() - start)
		}
		return l.out.err()
	})
}
