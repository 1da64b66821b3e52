package gdbstub

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// document is the object that the client is reading. It is made once, at offset 0, so that its parts agree.
type document struct {
	name string
	data []byte
}

var objects = map[string]struct {
	needs need
	read  func(s *session, annex string) ([]byte, error)
}{
	"features":        {nil, (*session).featuresDocument},
	"threads":         {nil, (*session).threadsDocument},
	"exec-file":       {inspector, (*session).executableDocument},
	"auxv":            {inspector, (*session).auxvDocument},
	"siginfo":         {inspector, (*session).siginfoDocument},
	"libraries-svr4":  {inspector, (*session).librariesDocument},
	"osdata":          {host, (*session).osDocument},
	"btrace":          {branchTracer, (*session).branchDocument},
	"btrace-conf":     {branchTracer, (*session).branchConfigDocument},
	"traceframe-info": {breakpoints, (*session).frameDocument},
}

func (s *session) transfer(args *wire.Args) error {
	name, operation := args.Expect(":").Until(":"), args.Expect(":").Until(":")
	object, known := objects[name]
	annex, offset := args.Expect(":").Until(":"), args.Expect(":").Number()
	switch {
	case !known || !object.needs.metBy(s.target.Abilities()):
		return errUnsupported
	case operation == "write" && name == "siginfo":
		return s.writeSiginfo(offset, args)
	case operation != "read":
		return errUnsupported
	}
	size := args.Expect(",").Number()
	if err := args.End(); err != nil {
		return err
	}
	if name += ":" + annex; offset == 0 || s.document.name != name {
		data, err := object.read(s, annex)
		if err != nil {
			return err
		}
		s.document = document{name, data}
	}
	rest := s.document.data[min(offset, uint64(len(s.document.data))):]
	part := wire.Fitting(rest[:min(size, uint64(len(rest)))])
	if len(part) < len(rest) {
		s.out.Text("m").Binary(part)
	} else {
		s.out.Text("l").Binary(part)
		s.document = document{}
	}
	return nil
}

// markup builds XML.
type markup struct{ bytes.Buffer }

// add formats, escaping every string among the values.
func (m *markup) add(format string, values ...any) {
	for i, value := range values {
		if text, ok := value.(string); ok {
			var escaped bytes.Buffer
			_ = xml.EscapeText(&escaped, []byte(text)) // a Buffer does not fail
			values[i] = escaped.String()
		}
	}
	m.Write(fmt.Appendf(nil, format, values...))
}

func (s *session) featuresDocument(annex string) ([]byte, error) {
	if annex != "target.xml" {
		return nil, fmt.Errorf("there is no description named %q", annex)
	}
	thread, err := s.find(Thread{})
	if err != nil {
		return nil, err
	}
	return []byte(s.target.Description(thread.PID).TargetXML(s.client.xml)), nil
}

func (s *session) threadsDocument(string) ([]byte, error) {
	var m markup
	m.add("<threads>")
	for _, thread := range s.target.Threads() {
		if s.client.multiprocess {
			m.add(`<thread id="p%x.%x"`, thread.PID, thread.TID)
		} else {
			m.add(`<thread id="%x"`, thread.TID)
		}
		if inspector := s.target.Abilities().Inspector; inspector != nil {
			info := inspector.ThreadInfo(thread)
			if info.Core >= 0 {
				m.add(` core="%d"`, info.Core)
			}
			if info.Name != "" {
				m.add(` name="%s"`, info.Name)
			}
			if info.Handle != nil {
				m.add(` handle="%x"`, info.Handle)
			}
		}
		m.add("/>")
	}
	m.add("</threads>")
	return m.Bytes(), nil
}

func (s *session) executableDocument(annex string) ([]byte, error) {
	var pattern Thread
	args := wire.NewArgs(annex, 0)
	if args.More() {
		pattern.PID = ID(args.Int())
	}
	thread, err := s.find(pattern)
	if err := errors.Join(args.End(), err); err != nil {
		return nil, err
	}
	path, err := s.target.Abilities().Inspector.Executable(thread.PID)
	return []byte(path), err
}

// inspect asks the Inspector about the current thread, for an object that has no annex.
func inspect[T any](s *session, annex string, ask func(Inspector, Thread) (T, error)) (answer T, err error) {
	thread, err := s.current(wire.NewArgs(annex, 0))
	if err != nil {
		return answer, err
	}
	return ask(s.target.Abilities().Inspector, thread)
}

func (s *session) auxvDocument(annex string) ([]byte, error) {
	return inspect(s, annex, func(i Inspector, thread Thread) ([]byte, error) { return i.Auxv(thread.PID) })
}

func (s *session) siginfoDocument(annex string) ([]byte, error) {
	return inspect(s, annex, Inspector.Siginfo)
}

func (s *session) writeSiginfo(offset uint64, args *wire.Args) error {
	data := args.Expect(":").Binary()
	thread, err := s.changed(args)
	if err != nil {
		return err
	}
	const wholeSiginfo = 128
	inspector, info := s.target.Abilities().Inspector, make([]byte, wholeSiginfo)
	// A target may pair reads with writes: gdb saves and restores the siginfo around a function call.
	if offset != 0 || len(data) < wholeSiginfo {
		if info, err = inspector.Siginfo(thread); err != nil {
			return err
		}
	}
	if offset > uint64(len(info)) {
		return fmt.Errorf("a siginfo has only %d bytes", len(info))
	}
	s.out.Number(uint64(copy(info[offset:], data)))
	return inspector.SetSiginfo(thread, info)
}

func (s *session) librariesDocument(annex string) ([]byte, error) {
	namespaces, err := inspect(s, annex, func(i Inspector, thread Thread) ([]Namespace, error) { return i.Libraries(thread.PID) })
	if err != nil {
		return nil, err
	}
	var m markup
	m.add(`<library-list-svr4 version="1.0"`)
	var program Library // heads the default namespace
	if len(namespaces) > 0 && len(namespaces[0].Libraries) > 0 {
		program = namespaces[0].Libraries[0]
		m.add(` main-lm="%v"`, program.LinkMap)
	}
	m.add(">")
	for _, namespace := range namespaces {
		for _, library := range namespace.Libraries {
			if library != program && library.Name != "" {
				m.add(`<library name="%s" lm="%v" l_addr="%v" l_ld="%v" lmid="%v"/>`,
					library.Name, library.LinkMap, library.Base, library.Dynamic, namespace.Addr)
			}
		}
	}
	m.add("</library-list-svr4>")
	return m.Bytes(), nil
}

func (s *session) osDocument(kind string) ([]byte, error) {
	columns, rows := s.target.Abilities().Host.Table(kind)
	if columns == nil {
		return nil, nil // gdb explains an empty document
	}
	var m markup
	m.add(`<osdata type="%s">`, cmp.Or(kind, "types"))
	for _, row := range rows {
		m.add("<item>")
		for i, value := range row {
			m.add(`<column name="%s">%s</column>`, columns[i], value)
		}
		m.add("</item>")
	}
	m.add("</osdata>")
	return m.Bytes(), nil
}

func (s *session) hostIO(args *wire.Args) (err error) {
	root := func(pid int) (string, error) { return s.target.Abilities().Host.Root(ID(pid)) }
	var known bool
	if archive := s.target.Abilities().Archive; archive != nil {
		known, err = s.archived.Serve(args.Expect(":"), &s.out, archive.Open)
	} else {
		known, err = s.files.Serve(args.Expect(":"), &s.out, root)
	}
	if !known {
		return errUnsupported
	}
	return err
}
