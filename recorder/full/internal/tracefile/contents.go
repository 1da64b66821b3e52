//go:build amd64

package tracefile

import (
	"io"
	"math"
	"sort"

	"github.com/backstep-dev/backstep/recorder/recfile"
)

// extent is a range of a Content section, or with stream 0 a run of zeros.
type extent struct {
	stream       recfile.Stream
	offset, size int64
}

func (x extent) continuesAs(next extent) bool {
	return x.stream == next.stream && (x.stream == 0 || x.offset+x.size == next.offset)
}

// Contents are bytes that lie in a recording's Content sections.
type Contents struct {
	Size int64

	recording *Recording
	pieces    []piece
}

// piece is an extent that has been checked, and that ends at end of its Contents.
type piece struct {
	section           *recfile.Section // nil for zeros
	offset, size, end int64
}

func (c *Contents) add(section *recfile.Section, offset, size int64) {
	c.Size += size
	c.pieces = append(c.pieces, piece{section, offset, size, c.Size})
}

// decodeContents reads a list of extents, which have at most limit bytes. It reports whether the file holds them all.
func (r *Recording) decodeContents(d *recfile.Decoder, limit int64) (_ Contents, whole bool) {
	c := Contents{recording: r}
	for n := d.Number(); n > 0 && d.Err() == nil; n-- {
		stream := recfile.Stream(d.AtMost(math.MaxUint32, "a Content section's number"))
		offset, size := int64(d.AtMost(SectionSize, "an offset")), int64(d.AtMost(uint64(limit-c.Size), "the size of an extent"))
		switch sections := r.contents[stream]; {
		case stream == 0:
			c.add(nil, 0, size)
		case len(sections) == 1 && offset+size <= sections[0].Size && sections[0].Size <= SectionSize:
			c.add(&sections[0], offset, size)
		default:
			return c, false
		}
	}
	return c, true
}

// decodeMemory is decodeContents for what has no name.
func (r *Recording) decodeMemory(d *recfile.Decoder, limit int64) Contents {
	contents, whole := r.decodeContents(d, limit)
	if !whole {
		d.Fail("the contents of some memory are missing")
	}
	return contents
}

// readInto fills data for the section that d is reading.
func (c *Contents) readInto(d *recfile.Decoder, data []byte) {
	if _, err := c.ReadAt(data, 0); err != nil {
		d.Fail("%w", err)
	}
}

// wholeStream returns contents as format 1 has them: all the sections of one stream. It reports whether they have that size.
func (r *Recording) wholeStream(stream recfile.Stream, size int64) (_ Contents, whole bool) {
	c, sections := Contents{recording: r}, r.contents[stream]
	for i := range sections {
		c.add(&sections[i], 0, sections[i].Size)
	}
	return c, c.Size == size
}

// ReadAt implements io.ReaderAt. Any goroutine may call it.
func (c *Contents) ReadAt(buffer []byte, offset int64) (n int, err error) {
	for n < len(buffer) {
		at := offset + int64(n)
		if at < 0 || at >= c.Size {
			return n, io.EOF
		}
		p := c.pieces[sort.Search(len(c.pieces), func(i int) bool { return c.pieces[i].end > at })]
		part := buffer[n:][:min(int64(len(buffer)-n), p.end-at)]
		if p.section == nil {
			clear(part)
		} else {
			data, err := c.recording.recent.get(*p.section, func() ([]byte, error) { return c.recording.file.Read(*p.section, SectionSize) })
			if err != nil {
				return n, err
			}
			copy(part, data[p.offset+p.size-(p.end-at):])
		}
		n += len(part)
	}
	return n, nil
}
