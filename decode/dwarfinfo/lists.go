package dwarfinfo

import (
	"debug/dwarf"
	"iter"

	"github.com/backstep-dev/backstep/arch"
)

// Ranges returns the code that an entry covers.
func (e Entry) Ranges() (ranges []arch.Range) {
	if low, ok := e.Val(dwarf.AttrLowpc).(uint64); ok {
		switch high := e.Val(dwarf.AttrHighpc).(type) {
		case uint64:
			ranges = append(ranges, arch.Range{Start: arch.Addr(low), End: arch.Addr(high)})
		case int64:
			ranges = append(ranges, arch.Span(arch.Addr(low), uint64(high)))
		}
	}
	if v, _ := e.attribute(dwarf.AttrRanges); v.class == constant || v.class == listIndex {
		for span := range e.Unit.rangeList(v) {
			ranges = append(ranges, span)
		}
	}
	return ranges
}

// Expression returns the DWARF expression that an attribute has at pc, or nil.
func (e Entry) Expression(attr dwarf.Attr, pc arch.Addr) []byte {
	v, _ := e.attribute(attr)
	if v.class != constant && v.class != listIndex {
		return v.bytes
	}
	var otherwise []byte
	for span, code := range e.Unit.locationList(v) {
		if span == everywhere {
			otherwise = code
		} else if span.Contains(pc) {
			return code
		}
	}
	return otherwise
}

// everywhere is the range of a default location.
var everywhere = arch.Range{End: ^arch.Addr(0)}

// list yields ranges, each with its expression if they are locations.
type list = iter.Seq2[arch.Range, []byte]

// listKind is the form of one element of a list.
type listKind uint8

const (
	endOfList listKind = iota
	baseByIndex
	startEndByIndex
	startByIndexLength
	startByIndexLength4
	offsetPair
	anywhere
	baseAddress
	startEnd
	startLength
	viewPair
)

// dialect is one way to write a list whose elements each begin with a code.
type dialect struct {
	kinds []listKind // by code
	// lengthSize is that of the length of each expression, or 0 if there are none.
	lengthSize int
}

var (
	rangeLists    = dialect{[]listKind{endOfList, baseByIndex, startEndByIndex, startByIndexLength, offsetPair, baseAddress, startEnd, startLength}, 0}
	locationLists = dialect{[]listKind{endOfList, baseByIndex, startEndByIndex, startByIndexLength, offsetPair, anywhere, baseAddress, startEnd, startLength, viewPair}, uleb}
	gnuSplitLists = dialect{[]listKind{endOfList, baseByIndex, startEndByIndex, startByIndexLength4}, 2}
)

func (u *Unit) rangeList(v value) list {
	if u.version >= 5 {
		return u.codedList(u.listStart(u.sections.rnglists(), u.rnglistsBase, v), rangeLists)
	}
	if u.skeleton != nil {
		base, _ := u.skeleton.Root.attribute(attrGNURangesBase)
		v.number += base.number
	}
	return u.pairList(readerAt(u.linked().sections.ranges(), v.number), 0)
}

func (u *Unit) locationList(v value) list {
	switch {
	case u.version >= 5:
		return u.codedList(u.listStart(u.sections.loclists(), u.loclistsBase, v), locationLists)
	case u.file.isSplit:
		return u.codedList(readerAt(u.sections.loc(), v.number), gnuSplitLists)
	}
	return u.pairList(readerAt(u.sections.loc(), v.number), 2)
}

func (u *Unit) listStart(section []byte, base uint64, v value) reader {
	if v.class != listIndex {
		return readerAt(section, v.number)
	}
	offsets := readerAt(section, base+v.number*uint64(u.offsetSize))
	offset := offsets.fixed(u.offsetSize)
	if offsets.failed {
		return reader{}
	}
	return readerAt(section, base+offset)
}

func (u *Unit) baseAddress() uint64 {
	base, _ := u.linked().Root.Val(dwarf.AttrLowpc).(uint64)
	return base
}

func (r *reader) expression(lengthSize int) []byte {
	if lengthSize == uleb {
		return r.bytes(r.unsigned())
	}
	return r.bytes(r.fixed(lengthSize))
}

// pairList reads the lists of DWARF 4 and before.
func (u *Unit) pairList(r reader, lengthSize int) list {
	return func(yield func(arch.Range, []byte) bool) {
		newBase := ^uint64(0) >> (64 - 8*u.addressSize)
		for base := u.baseAddress(); ; {
			start, end := r.fixed(u.addressSize), r.fixed(u.addressSize)
			if start == newBase {
				base = end
				continue
			}
			code := r.expression(lengthSize)
			if start|end == 0 || r.failed || !yield(arch.Range{Start: arch.Addr(base + start), End: arch.Addr(base + end)}, code) {
				return
			}
		}
	}
}

func (u *Unit) codedList(r reader, d dialect) list {
	indexed := func() uint64 {
		addr, ok := u.Address(r.unsigned())
		if !ok {
			r.fail()
		}
		return addr
	}
	return func(yield func(arch.Range, []byte) bool) {
		for base := u.baseAddress(); ; {
			code := r.fixed(1)
			if code >= uint64(len(d.kinds)) {
				return
			}
			var start, end uint64
			switch d.kinds[code] {
			case endOfList:
				return
			case baseByIndex:
				base = indexed()
				continue
			case baseAddress:
				base = r.fixed(u.addressSize)
				continue
			case viewPair:
				r.unsigned()
				r.unsigned()
				continue
			case startEndByIndex:
				start, end = indexed(), indexed()
			case startByIndexLength:
				start = indexed()
				end = start + r.unsigned()
			case startByIndexLength4:
				start = indexed()
				end = start + r.fixed(4)
			case offsetPair:
				start, end = base+r.unsigned(), base+r.unsigned()
			case startEnd:
				start, end = r.fixed(u.addressSize), r.fixed(u.addressSize)
			case startLength:
				start = r.fixed(u.addressSize)
				end = start + r.unsigned()
			case anywhere:
				end = uint64(everywhere.End)
			}
			expression := r.expression(d.lengthSize)
			if r.failed || !yield(arch.Range{Start: arch.Addr(start), End: arch.Addr(end)}, expression) {
				return
			}
		}
	}
}
