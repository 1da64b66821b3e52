package recfile

import (
	"bytes"
	"fmt"
	"testing"
)

func TestEffortFallsWithTheBacklog(t *testing.T) {
	var hard []byte
	for i := range 50_000 {
		hard = fmt.Appendf(hard, "%x and ", int64(i)*2654435761%1000003)
	}
	easy := make([]byte, len(hard))
	for _, c := range []struct {
		data    []byte
		waiting int
		want    uint8
	}{{hard, 0, byZstd}, {hard, hurriedAt, bySnappy}, {hard, pressedAt, 0}, {easy, pressedAt, byZstd}, {nil, hurriedAt, 0}} {
		stored, flag := compress([]byte("header"), c.data, newCompressor(1), c.waiting)
		back, err := decompress(make([]byte, 0, len(c.data)), stored[len("header"):], blockHeader{Flags: flag, Size: uint32(len(c.data))})
		if flag != c.want || err != nil || !bytes.Equal(back, c.data) {
			t.Errorf("with %d waiting: flag %d, want %d; %v", c.waiting, flag, c.want, err)
		}
	}
}
