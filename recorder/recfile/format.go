// Package recfile is the container of a recording: a header, and then sections of compressed,
// checksummed blocks. docs/format.md describes the format.
//
//	file:  magic 8 | version u32 | block...
//	block: Kind u8 | flags u8 | 0 u16 | Stream u32 | stored u32 | size u32 | CRC of data u32 | CRC of header u32 | data
package recfile

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// Version is the format that is written, and the newest that is read.
const Version = 2

// MaxBlock is the most bytes that a block holds, before or after compression.
const MaxBlock = 4 << 20

const (
	magic           = "\x89BKSTEP\n"
	fileHeaderSize  = len(magic) + 4
	blockHeaderSize = 24
)

// Kind says what a section holds.
type Kind uint8

// The kinds. A reader passes over those from Optional on that it does not know.
const (
	Machine Kind = 1 + iota
	Content
	FileName
	Pages
	Begin
	Thread
	Events
	Ending
	KernelEvents
	Close
	endOfRequired
)

// Optional is the first kind that replay can do without.
const Optional Kind = 128

// Digest sums up a part's memory and vector registers at one position.
const Digest = Optional + 8

// Surroundings has what /proc tells of a process at a part's beginning.
const Surroundings = Optional + 24

// Process tells where a part comes from, and what its process has open.
const Process = Optional

// Marks has the bookmarks and the debugger's calls of a history that was saved from a live session.
const Marks = Optional + 1

// Companions has the sources and debug files of a mapped file. Its stream is a number of its own, which FileName gives.
const Companions = Optional + 2

// Snapshot is a part's state at a Digest, from which replay can start.
const Snapshot = Optional + 9

// SnapshotPages has the memory of a Snapshot, as Pages has that of a beginning.
const SnapshotPages = Optional + 10

// Summary has the pages that a part ran and wrote between two positions.
const Summary = Optional + 11

// Stream numbers the part of the run, or for Content the file, that a section belongs to.
type Stream uint32

// A block's flags.
const (
	byZstd    = 1 << iota
	continued // the next block has more of the section
	bySnappy
)

type blockHeader struct {
	Kind              Kind
	Flags             uint8
	Zero              uint16
	Stream            Stream
	Stored, Size, Sum uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// headerSum covers the block's offset too, so that no block can go missing or change places.
func headerSum(fields []byte, offset int64) uint32 {
	return crc32.Update(crc32.Checksum(fields, castagnoli), castagnoli, binary.LittleEndian.AppendUint64(nil, uint64(offset)))
}

// DamageError says where a file is not what a recorder writes.
type DamageError struct {
	Offset int64
	Cause  error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("the recording is damaged at byte %d: %v; copy it again, or keep the part before that with `head -c %[1]d`", e.Offset, e.Cause)
}

func (e *DamageError) Unwrap() error { return e.Cause }
