package recfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
)

// MaxSections bounds the index that a Reader keeps in memory.
const MaxSections = 1 << 24

// Section is where a section lies, and its size once it is decompressed.
type Section struct {
	Kind         Kind
	Stream       Stream
	Offset, Size int64
}

// Reader is a file whose checksums have been verified. Any goroutine may use it.
type Reader struct {
	// Version is the file's format.
	Version int
	// Sections are those that are whole, in order.
	Sections []Section
	// CutShort says that the recorder did not close the file.
	CutShort bool
	in       io.ReaderAt
}

// ErrForeign is the error for a file that is no recording.
var ErrForeign = errors.New("it is not a backstep recording; make one with `backstep record -o FILE -- PROG`")

// Open reads the whole file once. It tells progress, unless that is nil, how many bytes it has read.
func Open(in io.ReaderAt, progress func(done int64)) (*Reader, error) {
	stream := bufio.NewReaderSize(io.NewSectionReader(in, 0, math.MaxInt64), 64<<10)
	version, err := readFileHeader(stream)
	if err != nil {
		return nil, err
	}
	r := &Reader{Version: version, in: in, CutShort: true}
	var open Section
	var data []byte
	for offset := int64(fileHeaderSize); ; offset += blockHeaderSize + int64(len(data)) {
		header, err := readBlock(stream, offset, &data)
		switch {
		case !r.CutShort && !errors.Is(err, io.EOF):
			return nil, &DamageError{offset, errors.New("something follows its end")}
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), err != nil && zeroedByCrash(in, offset, err):
			return r, nil
		case err != nil:
			return nil, err
		case open.Offset == 0:
			open = Section{Kind: header.Kind, Stream: header.Stream, Offset: offset}
		case open.Kind != header.Kind || open.Stream != header.Stream:
			return nil, &DamageError{offset, errors.New("a section is left unfinished")}
		}
		open.Size += int64(header.Size)
		if header.Flags&continued == 0 {
			r.Sections = append(r.Sections, open)
			r.CutShort = header.Kind != Close
			open = Section{}
		}
		if len(r.Sections) > MaxSections {
			return nil, fmt.Errorf("it has more than %d sections, which is the limit", MaxSections)
		}
		if progress != nil {
			progress(offset)
		}
	}
}

func readFileHeader(in io.Reader) (int, error) {
	header := make([]byte, fileHeaderSize)
	n, err := io.ReadFull(in, header)
	version := binary.LittleEndian.Uint32(header[len(magic):])
	switch {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return 0, err
	case n == 0:
		return 0, errors.New("it is empty, and so not a backstep recording")
	case string(header[:min(n, len(magic))]) != magic[:min(n, len(magic))]:
		return 0, ErrForeign
	case err != nil:
		return 0, errors.New("the recording was cut short in its header")
	case version > Version:
		return 0, fmt.Errorf("the recording has format version %d, which is newer than this backstep's %d: upgrade backstep", version, Version)
	case version == 0:
		return 0, &DamageError{int64(len(magic)), errors.New("its format version is 0")}
	}
	return int(version), nil
}

// The causes of damage that a crash of the machine can have.
var (
	errZeros     = errors.New("a block's header is all zeros")
	errHeaderSum = errors.New("the checksum of a block's header is wrong")
	errDataSum   = errors.New("the checksum of a block is wrong")
)

// zeroedByCrash reports whether the damage to the block at offset is that the file has only zeros from
// there on, or from a disk sector in its midst. That is what a file system leaves of what it never wrote.
func zeroedByCrash(in io.ReaderAt, offset int64, damage error) bool {
	const sector = 512
	var raw [blockHeaderSize]byte
	_, _ = in.ReadAt(raw[:], offset) // it has just been read
	from := offset
	switch last := offset + blockHeaderSize - 1; {
	case errors.Is(damage, errHeaderSum):
		from = last &^ (sector - 1)
	case errors.Is(damage, errDataSum):
		from = (last + int64(decodeHeader(raw[:]).Stored)) &^ (sector - 1)
	case !errors.Is(damage, errZeros):
		return false
	}
	for rest := bufio.NewReader(io.NewSectionReader(in, from, math.MaxInt64-from)); ; {
		if b, err := rest.ReadByte(); b != 0 || err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

func decodeHeader(fields []byte) (header blockHeader) {
	_, _ = binary.Decode(fields, binary.LittleEndian, &header) // they are all there
	return header
}

// readBlock verifies the block at offset, and leaves its stored bytes in data.
func readBlock(in io.Reader, offset int64, data *[]byte) (blockHeader, error) {
	var raw [blockHeaderSize]byte
	if _, err := io.ReadFull(in, raw[:]); err != nil {
		return blockHeader{}, err
	}
	fields := raw[:blockHeaderSize-4]
	header := decodeHeader(fields)
	var cause error
	switch {
	case raw == [blockHeaderSize]byte{}:
		cause = errZeros
	case headerSum(fields, offset) != binary.LittleEndian.Uint32(raw[len(fields):]):
		cause = errHeaderSum
	case max(header.Stored, header.Size) > MaxBlock:
		cause = fmt.Errorf("a block has %d bytes, and the limit is %d", max(header.Stored, header.Size), MaxBlock)
	case header.Kind == 0, header.Kind >= endOfRequired && header.Kind < Optional, header.Flags > bySnappy|continued || header.Flags == bySnappy|byZstd, header.Zero != 0:
		cause = errors.New("a block is of a kind that the format does not have")
	default:
		*data = slices.Grow((*data)[:0], int(header.Stored))[:header.Stored]
		if _, err := io.ReadFull(in, *data); err != nil {
			return header, err
		}
		if crc32.Checksum(*data, castagnoli) == header.Sum {
			return header, nil
		}
		cause = errDataSum
	}
	return header, &DamageError{offset, cause}
}

// Read returns the contents of a section, unless they are more than limit bytes.
func (r *Reader) Read(s Section, limit int64) ([]byte, error) {
	if s.Size > limit {
		return nil, &DamageError{s.Offset, fmt.Errorf("a section has %d bytes, and the limit is %d", s.Size, limit)}
	}
	const slack = 64 // lets the decompressor use its fastest loop
	contents, in := make([]byte, 0, s.Size+slack), io.NewSectionReader(r.in, s.Offset, math.MaxInt64-s.Offset)
	var data []byte
	for offset := s.Offset; ; offset += blockHeaderSize + int64(len(data)) {
		header, err := readBlock(in, offset, &data)
		if err != nil {
			return nil, fmt.Errorf("the recording has changed since it was opened: %w", err)
		}
		contents, err = decompress(contents, data, header)
		last := header.Flags&continued == 0
		if size := int64(len(contents)); err == nil && (size > s.Size || last && size < s.Size) {
			err = errWrongSize
		}
		if err != nil {
			return nil, &DamageError{offset, err}
		}
		if last {
			return contents, nil
		}
	}
}

// Decode has decode read a section of at most limit bytes.
func (r *Reader) Decode(s Section, limit int64, decode func(*Decoder)) error {
	contents, err := r.Read(s, limit)
	if err != nil {
		return err
	}
	d := &Decoder{Version: r.Version, rest: contents}
	decode(d)
	if d.err != nil {
		return &DamageError{s.Offset, d.err}
	}
	return nil
}
