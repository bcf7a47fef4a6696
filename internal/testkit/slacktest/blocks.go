package slacktest

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"
)

// Block is a block, one of its elements or a text object: they share their fields.
type Block struct {
	Type     string `json:"type"`
	BlockID  string `json:"block_id"`
	ActionID string `json:"action_id"`
	// Text is a text object's string, and any other's text object.
	Text      json.RawMessage `json:"text"`
	Verbatim  bool            `json:"verbatim"`
	Value     string          `json:"value"`
	URL       string          `json:"url"`
	Label     *Block          `json:"label"`
	Element   *Block          `json:"element"`
	Accessory *Block          `json:"accessory"`
	Elements  []Block         `json:"elements"`
	Fields    []Block         `json:"fields"`
	Confirm   *Confirm        `json:"confirm"`
}

// Confirm is the dialog that a button opens before it counts.
type Confirm struct {
	Title   Block `json:"title"`
	Text    Block `json:"text"`
	Confirm Block `json:"confirm"`
	Deny    Block `json:"deny"`
}

func (b Block) textObject() Block {
	var inner Block
	if json.Unmarshal(b.Text, &inner) != nil {
		return b
	}
	return inner
}

// Words returns the block's own text, as it was sent.
func (b Block) Words() (words string) {
	_ = json.Unmarshal(b.textObject().Text, &words)
	return words
}

func (b Block) children() []Block {
	all := append(append([]Block(nil), b.Fields...), b.Elements...)
	for _, child := range []*Block{b.Accessory, b.Element} {
		if child != nil {
			all = append(all, *child)
		}
	}
	return all
}

func (m Message) walk(visit func(Block)) {
	for _, block := range m.Blocks {
		visit(block)
		for _, child := range block.children() {
			visit(child)
		}
	}
}

// String returns all the message's text, as it was sent.
func (m Message) String() string {
	lines := []string{m.Text}
	m.walk(func(b Block) {
		if lines = append(lines, b.Words()); b.Confirm != nil {
			lines = append(lines, b.Confirm.Title.Words(), b.Confirm.Text.Words())
		}
	})
	return strings.Join(lines, "\n")
}

// Buttons lists the message's buttons from the top.
func (m Message) Buttons() (buttons []Block) {
	m.walk(func(b Block) {
		if b.Type == "button" {
			buttons = append(buttons, b)
		}
	})
	return buttons
}

// Calls lists whom the message alerts: members' ids, and "channel", "here" or "everyone".
func (m Message) Calls() (called []string) {
	find := func(pattern, text string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			called = append(called, match[1])
		}
	}
	const tagged = `<[@!]([UW]\w+|channel|here|everyone)[|>]`
	find(tagged, m.Text)
	m.walk(func(b Block) {
		text := b.textObject()
		if find(tagged, b.Words()); text.Type == "mrkdwn" && !text.Verbatim {
			find(`@(channel|here|everyone)\b`, b.Words())
		}
	})
	return called
}

// limits collects the ways in which a message breaks the Block Kit reference.
type limits struct{ err error }

func (l *limits) within(what string, n, least, most int) {
	if n < least || n > most {
		l.err = errors.Join(l.err, fmt.Errorf("%s is %d, and must be from %d to %d", what, n, least, most))
	}
}

func size(text string) int { return len(utf16.Encode([]rune(text))) }

func (l *limits) text(what string, b Block, most int, mayBeMarkup bool) {
	b = b.textObject()
	if b.Type != "plain_text" && (b.Type != "mrkdwn" || !mayBeMarkup) {
		l.err = errors.Join(l.err, fmt.Errorf("%s cannot be of type %q", what, b.Type))
	}
	l.within("the length of "+what, size(b.Words()), 1, most)
}

func (l *limits) unique(what, id string, seen map[string]bool) {
	l.within("the length of a "+what, size(id), 0, 255)
	if id != "" && seen[id] {
		l.err = errors.Join(l.err, fmt.Errorf("the %s %q is there twice", what, id))
	}
	seen[id] = true
}

func (l *limits) block(b Block) {
	switch b.Type {
	case "header":
		l.text("a header", b, 150, false)
	case "section":
		l.text("a section", b, 3000, true)
		l.within("the number of fields", len(b.Fields), 0, 10)
		for _, field := range b.Fields {
			l.text("a field", field, 2000, true)
		}
	case "context":
		l.within("the number of a context's elements", len(b.Elements), 1, 10)
		for _, element := range b.Elements {
			l.text("a context", element, 3000, true)
		}
	case "actions":
		l.within("the number of actions", len(b.Elements), 1, 25)
	case "input":
		if b.Label == nil || b.Element == nil {
			l.err = errors.Join(l.err, errors.New("an input needs a label and an element"))
			return
		}
		l.text("a label", *b.Label, 2000, false)
	default:
		l.err = errors.Join(l.err, fmt.Errorf("unknown block %q", b.Type))
	}
	actions := map[string]bool{}
	for _, child := range b.children() {
		if l.unique("action_id", child.ActionID, actions); child.Type == "button" {
			l.button(child)
		}
	}
}

func (l *limits) button(b Block) {
	l.text("a button", b, 75, false)
	l.within("the length of a button's value", size(b.Value), 0, 2000)
	l.within("the length of a button's URL", size(b.URL), 0, 3000)
	if c := b.Confirm; c != nil {
		l.text("a confirmation's title", c.Title, 100, false)
		l.text("a confirmation", c.Text, 300, true)
		l.text("a confirmation's yes", c.Confirm, 30, false)
		l.text("a confirmation's no", c.Deny, 30, false)
	}
}

// read takes in the blocks, or returns Slack's error code and the reason.
func (m *Message) read(blocks []byte) (string, error) {
	// Slack documents the error and not the figure, which its users have measured.
	const mostJSON = 13000
	if err := json.Unmarshal(blocks, &m.Blocks); err != nil {
		return "invalid_blocks_format", err
	}
	var l limits
	if l.within("the length of the text", size(m.Text), 1, 4000); l.err != nil {
		return "msg_too_long", l.err
	}
	if l.within("the length of the blocks", size(string(blocks)), 0, mostJSON); l.err != nil {
		return "msg_blocks_too_long", l.err
	}
	l.within("the number of blocks", len(m.Blocks), 1, 50)
	ids := map[string]bool{}
	for _, b := range m.Blocks {
		l.unique("block_id", b.BlockID, ids)
		l.block(b)
	}
	if l.err != nil {
		return "invalid_blocks", l.err
	}
	return "", nil
}
