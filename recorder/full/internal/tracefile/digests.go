//go:build amd64

package tracefile

import (
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// MaxDigest is the size of the largest digest, which is that of 256 GiB of memory.
const MaxDigest = 256 << 20

const maxDigestSection = MaxDigest + 64

// StoredDigest is a Digest section.
type StoredDigest struct {
	Mark
	section recfile.Section
}

// EncodeDigest writes a Digest section, which follows the events that lead to its mark.
func EncodeDigest(e *recfile.Encoder, at Mark, digest []byte) {
	e.Number(uint64(at.Tick), uint64(at.PC), at.Repeats, at.Check)
	e.Bytes(digest)
}

func decodeDigest(d *recfile.Decoder) (at Mark, digest []byte) {
	at = Mark{recorder.Position{Tick: decodeTick(d), PC: arch.Addr(d.Number()), Repeats: d.Number()}, d.Number()}
	return at, d.Bytes()
}

func (h *History) takeDigest(s recfile.Section) error {
	return h.recording.file.Decode(s, maxDigestSection, func(d *recfile.Decoder) {
		at, _ := decodeDigest(d)
		if n := len(h.digests); n > 0 && !h.digests[n-1].Before(at.Position) {
			d.Fail("the digest at %v is out of order", at.Position)
		}
		h.digests = append(h.digests, StoredDigest{at, s})
	})
}

// DigestAfter returns the first digest that is later than p, and not past the End.
func (h *History) DigestAfter(p recorder.Position) (StoredDigest, bool) {
	i := sort.Search(len(h.digests), func(i int) bool { return p.Before(h.digests[i].Position) })
	if i == len(h.digests) || h.End.Before(h.digests[i].Position) {
		return StoredDigest{}, false
	}
	return h.digests[i], true
}

// LastDigest returns the position of the last one that is not past the End, or else the beginning.
func (h *History) LastDigest() recorder.Position {
	for _, stored := range slices.Backward(h.digests) {
		if !h.End.Before(stored.Position) {
			return stored.Position
		}
	}
	return h.begin
}

// ReadDigest returns a digest's bytes.
func (h *History) ReadDigest(stored StoredDigest) (digest []byte, err error) {
	err = h.recording.file.Decode(stored.section, maxDigestSection, func(d *recfile.Decoder) {
		_, data := decodeDigest(d)
		digest = slices.Clone(data)
	})
	return digest, err
}
