package pt

import (
	"cmp"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

const (
	maxBlockBytes = 256
	recentBlocks  = 1 << 12
)

// A cache holds the blocks of one image in one mode.
type cache struct {
	cacheKey
	blocks map[arch.Addr]*Block
	recent [recentBlocks]*Block // a direct-mapped cache in front of blocks
	buffer [maxBlockBytes]byte
}

type cacheKey struct {
	image Image
	mode  x86.Mode
}

func (c *cache) slot(addr arch.Addr) **Block { return &c.recent[(addr^addr>>12)%recentBlocks] }

// known returns the block at addr if it has been built, or nil.
func (c *cache) known(addr arch.Addr) *Block {
	slot := c.slot(addr)
	if *slot == nil || (*slot).Start != addr {
		*slot = c.blocks[addr]
	}
	return *slot
}

func (c *cache) block(addr arch.Addr) (*Block, error) {
	if b := c.known(addr); b != nil {
		return b, nil
	}
	b, err := c.build(addr)
	if err != nil {
		return nil, fmt.Errorf("no code at %#x: %w", uint64(addr), err)
	}
	c.blocks[addr] = b
	return b, nil
}

// read returns code from addr on: enough for any instruction, unless the error says why not.
func (c *cache) read(addr arch.Addr) ([]byte, error) {
	have := 0
	for have < x86.MaxLen {
		n, err := c.image.ReadCode(addr+arch.Addr(have), c.buffer[have:])
		if n == 0 {
			return c.buffer[:have], err
		}
		have += n
	}
	return c.buffer[:have], nil
}

// build decodes a block. It ends before an instruction that cannot be decoded, so that only a
// trace which gets that far has a gap.
func (c *cache) build(addr arch.Addr) (*Block, error) {
	code, readErr := c.read(addr)
	b := &Block{Start: addr, End: addr, Mode: c.mode, Image: c.image}
	var sizes [maxBlockBytes]uint8
	count := 0
	for b.Flow == x86.Next && !b.writesCR3 {
		inst, err := x86.DecodeFlow(code, c.mode)
		if err != nil && count > 0 {
			break
		} else if err != nil {
			return nil, cmp.Or(readErr, err)
		}
		sizes[count], code = uint8(inst.Len), code[inst.Len:]
		count++
		b.Last, b.End = b.End, b.End+arch.Addr(inst.Len)
		b.target = b.End
		b.Flow, b.exit = classify(&inst)
		b.writesCR3 = WritesCR3(&inst)
		if b.Flow.Direct() {
			b.target = inst.Target(b.Last)
		}
	}
	b.Sizes = append(b.Sizes, sizes[:count]...)
	return b, nil
}

// maxCaches bounds the images whose blocks are kept.
const maxCaches = 64

// A cacheSet holds a cache for each image that has been seen, and picks the one for a time.
type cacheSet struct {
	code  Code
	until uint64 // the TSC at which the image may change
	byKey map[cacheKey]*cache
}

// at returns the cache for a time and a mode. current is the last one that it returned, or nil.
func (s *cacheSet) at(tsc uint64, mode x86.Mode, current *cache) *cache {
	key := cacheKey{mode: mode}
	if current != nil && tsc < s.until {
		key.image = current.image
	} else {
		key.image, s.until = s.code.At(tsc)
	}
	if current != nil && current.cacheKey == key {
		return current
	}
	if s.byKey[key] == nil {
		if len(s.byKey) == maxCaches {
			clear(s.byKey)
		}
		s.byKey[key] = &cache{cacheKey: key, blocks: map[arch.Addr]*Block{}}
	}
	return s.byKey[key]
}
