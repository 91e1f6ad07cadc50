package main

import (
	"debug/dwarf"
	"encoding/binary"
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// entry is one piece of DWARF, the format of debugging information, with the pieces inside it.
type entry struct {
	*dwarf.Entry
	children []*entry
}

func (e *entry) text(attr dwarf.Attr) string {
	text, _ := e.Val(attr).(string)
	return text
}

// number is 0 for an attribute that is missing.
func (e *entry) number(attr dwarf.Attr) int64 {
	n, _ := e.Val(attr).(int64)
	return n
}

// offset returns where a field lies. It is a number, or a tiny program that adds one.
func (e *entry) offset() (int, bool) {
	const addConstant = 0x23
	switch value := e.Val(dwarf.AttrDataMemberLoc).(type) {
	case nil:
		return 0, true
	case int64:
		return int(value), true
	case []byte:
		if len(value) > 1 && value[0] == addConstant {
			n, size := binary.Uvarint(value[1:])
			return int(n), size == len(value)-1
		}
	}
	return 0, false
}

// debugInfo is the DWARF of one source file.
type debugInfo struct {
	top      []*entry
	byOffset map[dwarf.Offset]*entry
}

// readDebugInfo takes DWARF from PTX, which spells it out as data. A cubin has the same, but takes longer to compile.
func readDebugInfo(ptx string) (*debugInfo, error) {
	d := &debugInfo{byOffset: map[dwarf.Offset]*entry{}}
	info := section(ptx, ".debug_info")
	if len(info) == 0 { // the file defines nothing
		return d, nil
	}
	data, err := dwarf.New(section(ptx, ".debug_abbrev"), nil, nil, info, nil, nil, nil, nil)
	if err != nil {
		return nil, err
	}
	root := new(entry)
	for reader, open := data.Reader(), []*entry{root}; ; {
		next, err := reader.Next()
		switch {
		case err != nil:
			return nil, err
		case next == nil && len(root.children) != 1:
			return nil, errors.New("it is not of one source file")
		case next == nil:
			d.top = root.children[0].children
			return d, nil
		case next.Tag == 0:
			open = open[:max(len(open)-1, 1)]
			continue
		}
		e, parent := &entry{Entry: next}, open[len(open)-1]
		d.byOffset[e.Offset], parent.children = e, append(parent.children, e)
		if e.Children {
			open = append(open, e)
		}
	}
}

var dataBytes = map[string]int{".b8": 1, ".b16": 2, ".b32": 4, ".b64": 8}

// section assembles lines such as ".b8 1,17". A label, which stands for an address, becomes 0.
func section(ptx, name string) (data []byte) {
	start := regexp.MustCompile(`\.section\s+` + regexp.QuoteMeta(name) + `\s*\{`).FindStringIndex(ptx)
	if start == nil {
		return nil
	}
	body, _, _ := strings.Cut(ptx[start[1]:], "}")
	for line := range strings.Lines(body) {
		line, _, _ = strings.Cut(line, "//")
		words := strings.Fields(strings.ReplaceAll(line, ",", " "))
		for i := 1; i < len(words); i++ {
			n, _ := strconv.ParseInt(words[i], 0, 64)
			data = append(data, binary.LittleEndian.AppendUint64(nil, uint64(n))[:dataBytes[words[0]]]...)
		}
	}
	return data
}
