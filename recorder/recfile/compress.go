package recfile

import (
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// A program must not wait for its recording to be compressed. So the more sections are waiting, the less is tried.
// What shrinks much is also quick to compress, as a sample tells.
const (
	// From hurriedAt on, zstd is only for what shrinks by trivialRatio, and Snappy takes the rest.
	hurriedAt, trivialRatio = 2, 12
	// From pressedAt on, Snappy is only for what shrinks by easyRatio.
	pressedAt, easyRatio = backlog * 2 / 3, 4
)

func newCompressor(concurrency int) *zstd.Encoder {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), // the options are valid
		zstd.WithEncoderConcurrency(concurrency), zstd.WithWindowSize(1<<20))
	return encoder
}

// compress appends data in the form that it returns the flag of.
func compress(out, data []byte, thorough *zstd.Encoder, waiting int) (_ []byte, flag uint8) {
	const sampleSize = 16 << 10
	start := len(out)
	out = slices.Grow(out, s2.MaxEncodedLen(len(data)))
	room, sample := out[start:cap(out)], data[len(data)/2:min(len(data), len(data)/2+sampleSize)]
	ratio := 0
	if waiting >= hurriedAt {
		ratio = len(sample) / len(s2.EncodeSnappy(room, sample))
	}
	switch {
	case waiting < hurriedAt || ratio >= trivialRatio:
		out, flag = thorough.EncodeAll(data, out), byZstd
	case waiting < pressedAt || ratio >= easyRatio:
		out, flag = out[:start+len(s2.EncodeSnappy(room, data))], bySnappy
	}
	if flag == 0 || len(out)-start >= len(data) {
		return append(out[:start], data...), 0
	}
	return out, flag
}

var decompressor = sync.OnceValue(func() *zstd.Decoder {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*MaxBlock), zstd.WithDecoderConcurrency(2)) // the options are valid
	return decoder
})

var errWrongSize = errors.New("a block is not of the size that it states")

// decompress appends a block's contents to out, which has room for as many bytes as the header states.
func decompress(out, data []byte, header blockHeader) (_ []byte, err error) {
	wanted := len(out) + int(header.Size)
	switch size, _ := s2.DecodedLen(data); {
	case header.Flags&byZstd != 0:
		out, err = decompressor().DecodeAll(data, out)
	case header.Flags&bySnappy == 0:
		out = append(out, data...)
	case size == int(header.Size) && wanted <= cap(out):
		_, err = s2.Decode(out[len(out):wanted], data)
		out = out[:wanted]
	}
	if err == nil && len(out) != wanted {
		err = errWrongSize
	}
	return out, err
}
