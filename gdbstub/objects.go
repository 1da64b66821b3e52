package gdbstub

import (
	"cmp"
	"fmt"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// objects serves the qXfer objects that describe the target.
type objects struct {
	*link
	threads *selection
	view    *view
}

func (o *objects) register(t *table) {
	t.offer("qXfer:features:read", always, o.document(o.featuresDocument))
	t.offer("qXfer:threads:read", always, o.document(o.threadsDocument))
	t.offer("qXfer:exec-file:read", hasInspector, o.document(o.executableDocument))
	t.offer("qXfer:auxv:read", hasInspector, o.ofThread(auxvDocument))
	t.offer("qXfer:libraries-svr4:read", hasInspector, o.ofThread(librariesDocument))
	t.offer("qXfer:siginfo:read", hasInspector, o.ofThread(Inspector.Siginfo))
	t.offer("qXfer:siginfo:write", hasInspector, o.writeSiginfo)
	t.offer("qXfer:osdata:read", hasHost, o.document(o.osDocument))
}

func (o *objects) featuresDocument(annex string) ([]byte, error) {
	if annex != "target.xml" {
		return nil, fmt.Errorf("there is no description named %q", annex)
	}
	thread, err := o.threads.find(Thread{})
	if err != nil {
		return nil, err
	}
	document := []byte(o.target.Description(thread.PID).TargetXML(o.client.xml))
	if o.client.delve {
		document = featureTags.ReplaceAll(document, nil)
	}
	return document, nil
}

func (o *objects) threadsDocument(string) ([]byte, error) {
	var m markup
	m.add("<threads>")
	for _, thread := range o.target.Threads() {
		if o.client.multiprocess {
			m.add(`<thread id="p%x.%x"`, thread.PID, thread.TID)
		} else {
			m.add(`<thread id="%x"`, thread.TID)
		}
		if inspector := o.target.Abilities().Inspector; inspector != nil {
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

func (o *objects) executableDocument(annex string) ([]byte, error) {
	var pattern Thread
	args := wire.NewArgs(annex, 0)
	if args.More() {
		pattern.PID = ID(args.Int())
	}
	thread, err := o.threads.resolve(args, pattern)
	if err != nil {
		return nil, err
	}
	path, err := o.target.Abilities().Inspector.Executable(thread.PID)
	return []byte(path), err
}

// ofThread serves an object of the current thread's, which has no annex.
func (o *objects) ofThread(build func(Inspector, Thread) ([]byte, error)) handler {
	return o.document(func(annex string) ([]byte, error) {
		thread, err := o.threads.current(wire.NewArgs(annex, 0))
		if err != nil {
			return nil, err
		}
		return build(o.target.Abilities().Inspector, thread)
	})
}

func auxvDocument(inspector Inspector, thread Thread) ([]byte, error) {
	return inspector.Auxv(thread.PID)
}

func (o *objects) writeSiginfo(args *wire.Args) error {
	args.Expect(":").Until(":") // the annex
	offset := args.Expect(":").Number()
	data := args.Expect(":").Binary()
	thread, err := o.view.changed(args)
	if err != nil {
		return err
	}
	const wholeSiginfo = 128
	inspector, info := o.target.Abilities().Inspector, make([]byte, wholeSiginfo)
	// A target may pair reads with writes: gdb saves and restores the siginfo around a function call.
	if offset != 0 || len(data) < wholeSiginfo {
		info, err = inspector.Siginfo(thread)
		if err != nil {
			return err
		}
	}
	if offset > uint64(len(info)) {
		return fmt.Errorf("a siginfo has only %d bytes", len(info))
	}
	o.out.Number(uint64(copy(info[offset:], data)))
	return inspector.SetSiginfo(thread, info)
}

func librariesDocument(inspector Inspector, thread Thread) ([]byte, error) {
	namespaces, err := inspector.Libraries(thread.PID)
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

func (o *objects) osDocument(kind string) ([]byte, error) {
	columns, rows := o.target.Abilities().Host.Table(kind)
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
