package ftrace

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/linux/clock"
)

// Format is the layout of one kind of record, from its format file.
type Format struct {
	// Name is SYSTEM:NAME.
	Name string
	ID   uint16
	// Fields leaves out those that all records have.
	Fields []Field

	pid, flags Field
	printArgs  []*cexpr.Node // the print format and its arguments; nil if that is beyond cexpr
}

// Field is a part of a record.
type Field struct {
	Name, Type   string
	Offset, Size int
	Signed       bool

	array       bool
	elementSize int
}

var (
	headPattern  = regexp.MustCompile(`^name: (.*)\nID: (\d+)\n`)
	fieldPattern = regexp.MustCompile(`field:\s*(.*?)\s*(\w+)(\[[^;]*\])?;\s*offset:(\d+);\s*size:(\d+);\s*signed:(\d)`)
)

const maxFormat = 1 << 20

// ParseFormat parses the format file of an event of the given system.
func ParseFormat(system, text string) (*Format, error) {
	if len(text) > maxFormat {
		return nil, fmt.Errorf("the format of an event of %s has %d bytes, above the limit of %d", system, len(text), maxFormat)
	}
	head := headPattern.FindStringSubmatch(text)
	if head == nil {
		return nil, fmt.Errorf("the format of an event of %s has no name and ID", system)
	}
	id, err := strconv.ParseUint(head[2], 10, 16)
	if err != nil {
		return nil, fmt.Errorf("the ID of %s:%s: %w", system, head[1], err)
	}
	format := &Format{Name: system + ":" + head[1], ID: uint16(id)}
	layout, printFormat, _ := strings.Cut(text, "\nprint fmt:")
	for _, field := range parseFields(layout) {
		switch {
		case field.Name == "common_pid":
			format.pid = field
		case field.Name == "common_flags":
			format.flags = field
		case !strings.HasPrefix(field.Name, "common_"):
			format.Fields = append(format.Fields, field)
		}
	}
	if args, err := cexpr.ParseList(printFormat); err == nil && len(args) > 0 && args[0].Kind == cexpr.String {
		format.printArgs = args
	}
	return format, nil
}

func parseFields(text string) (fields []Field) {
	for _, parts := range fieldPattern.FindAllStringSubmatch(text, -1) {
		offset, offsetErr := strconv.ParseUint(parts[4], 10, 24)
		size, sizeErr := strconv.ParseUint(parts[5], 10, 24)
		if offsetErr != nil || sizeErr != nil {
			continue
		}
		field := Field{Type: parts[1], Name: parts[2], Offset: int(offset), Size: int(size), Signed: parts[6] == "1", elementSize: 1}
		field.array = parts[3] != "" || field.dynamic() || size > 8
		if count, err := strconv.Atoi(strings.Trim(parts[3], "[]")); err == nil && count > 0 {
			field.elementSize = max(1, field.Size/count)
		} else if element, ok := cexpr.IntType(field.elementType(), wordSize()); ok {
			field.elementSize = element.Size
		}
		fields = append(fields, field)
	}
	return fields
}

func (f *Format) field(name string) *Field {
	for i := range f.Fields {
		if f.Fields[i].Name == name {
			return &f.Fields[i]
		}
	}
	return nil
}

// A dynamic field holds the offset and the length of its data, 16 bits each.
const absoluteLocation, relativeLocation = "__data_loc ", "__rel_loc "

func (f *Field) dynamic() bool {
	return strings.HasPrefix(f.Type, absoluteLocation) || strings.HasPrefix(f.Type, relativeLocation)
}

func (f *Field) elementType() string {
	name := strings.TrimSuffix(f.Type, "[]")
	for _, prefix := range []string{absoluteLocation, relativeLocation, "const "} {
		name = strings.TrimPrefix(name, prefix)
	}
	return name
}

func slice(data []byte, offset, size int) []byte {
	return data[min(offset, len(data)):min(offset+size, len(data))]
}

func (f *Field) integer(data []byte) cexpr.Int {
	return cexpr.LoadInt(slice(data, f.Offset, min(f.Size, 8)), f.Signed)
}

// Bytes returns the field of a record as it is stored.
func (f *Field) Bytes(data []byte) []byte {
	switch {
	case f.dynamic():
		location := f.integer(data).Bits
		offset, size := int(uint16(location)), int(uint16(location>>16))
		if strings.HasPrefix(f.Type, relativeLocation) {
			offset += f.Offset + f.Size
		}
		return slice(data, offset, size)
	case f.Size == 0:
		return slice(data, f.Offset, len(data))
	}
	return slice(data, f.Offset, f.Size)
}

// Value returns the field of a record as an int64, a uint64, a string or a []any of integers.
func (f *Field) Value(data []byte) any {
	switch {
	case !f.array:
		return f.integer(data).Number()
	case f.elementType() == "char":
		return arch.CString(f.Bytes(data))
	}
	elements := []any{}
	for rest := f.Bytes(data); len(rest) >= f.elementSize; rest = rest[f.elementSize:] {
		elements = append(elements, cexpr.LoadInt(rest[:f.elementSize], f.Signed).Number())
	}
	return elements
}

// Record is one event, or the news that some were lost.
type Record struct {
	Time clock.Time
	CPU  int
	// Format is nil if Lost events were overwritten before they could be read.
	Format *Format
	Data   []byte
	Lost   uint64
}

// eventID returns the ID of the format that a record's data has.
func eventID(data []byte) uint16 {
	if len(data) < 2 {
		return 0
	}
	return binary.LittleEndian.Uint16(data)
}

// TID returns the thread that was running.
func (r *Record) TID() int { return int(r.Format.pid.integer(r.Data).Bits) }

// InInterrupt reports whether the event came from a hard or soft interrupt of that thread.
func (r *Record) InInterrupt() bool {
	const hard, soft = 0x08, 0x10
	return r.Format.flags.integer(r.Data).Bits&(hard|soft) != 0
}

// Int returns an integer field, and whether the record has it.
func (r *Record) Int(name string) (int64, bool) {
	if field := r.Format.field(name); field != nil && !field.array {
		return int64(field.integer(r.Data).Bits), true
	}
	return 0, false
}
