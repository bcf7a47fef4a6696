package asl

import (
	"cmp"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

type function struct {
	least, most int
	apply       func(*arguments) value
}

var functions = map[string]function{
	"States.Array":          {0, math.MaxInt, func(a *arguments) value { return a.values }},
	"States.ArrayContains":  {2, 2, func(a *arguments) value { return contains(a.array(0), a.values[1]) }},
	"States.ArrayGetItem":   {2, 2, arrayGetItem},
	"States.ArrayLength":    {1, 1, func(a *arguments) value { return number(int64(len(a.array(0)))) }},
	"States.ArrayPartition": {2, 2, arrayPartition},
	"States.ArrayRange":     {3, 3, arrayRange},
	"States.ArrayUnique":    {1, 1, arrayUnique},
	"States.Base64Decode":   {1, 1, base64Decode},
	"States.Base64Encode":   {1, 1, func(a *arguments) value { return base64.StdEncoding.EncodeToString(a.data(0)) }},
	"States.Format":         {1, math.MaxInt, format},
	"States.Hash":           {2, 2, digest},
	"States.JsonMerge":      {3, 3, jsonMerge},
	"States.JsonToString":   {1, 1, func(a *arguments) value { return string(encode(a.values[0])) }},
	"States.MathAdd":        {2, 2, func(a *arguments) value { return number(a.integer(0) + a.integer(1)) }},
	"States.MathRandom":     {2, 2, mathRandom},
	"States.StringSplit":    {2, 2, stringSplit},
	"States.StringToJson":   {1, 1, stringToJSON},
	"States.UUID":           {0, 0, func(*arguments) value { return uuid.NewString() }},
}

// arguments keeps the first complaint, so that a function reads straight through.
type arguments struct {
	values []value
	source []expression
	err    error
}

func (a *arguments) require(ok bool, index int, want string) bool {
	if !ok && a.err == nil {
		a.err = fmt.Errorf("argument %d must be %s", index+1, want)
	}
	return a.err == nil
}

func argumentAs[T any](a *arguments, index int, want string) T {
	v, ok := a.values[index].(T)
	a.require(ok, index, want)
	return v
}

func (a *arguments) array(index int) []value { return argumentAs[[]value](a, index, "an array") }

func (a *arguments) text(index int) string { return argumentAs[string](a, index, "a string") }

func (a *arguments) data(index int) []byte {
	text := a.text(index)
	a.require(utf8.RuneCountInString(text) <= 10000, index, "at most 10,000 characters")
	return []byte(text)
}

// integer rounds halves upwards, as Step Functions does.
func (a *arguments) integer(index int) int64 {
	f, ok := asFloat(a.values[index])
	a.require(ok && math.Abs(f) <= 1<<53, index, "a number")
	return int64(math.Floor(f + 0.5))
}

func contains(items []value, wanted value) bool {
	return slices.ContainsFunc(items, func(item value) bool { return equal(item, wanted) })
}

func arrayGetItem(a *arguments) value {
	items, index := a.array(0), a.integer(1)
	if !a.require(index >= 0 && index < int64(len(items)), 1, "an index of the array") {
		return nil
	}
	return items[index]
}

func arrayPartition(a *arguments) value {
	items, size := a.array(0), a.integer(1)
	chunks := []value{}
	if a.require(size > 0, 1, "positive") {
		for chunk := range slices.Chunk(items, int(size)) {
			chunks = append(chunks, chunk)
		}
	}
	return chunks
}

func arrayRange(a *arguments) value {
	first, last, step := a.integer(0), a.integer(1), a.integer(2)
	items := []value{}
	if a.require(step != 0 && (last-first)/step < 1000, 2, "a step that gives at most 1,000 items") {
		for n := first; step > 0 && n <= last || step < 0 && n >= last; n += step {
			items = append(items, number(n))
		}
	}
	return items
}

func arrayUnique(a *arguments) value {
	unique := []value{}
	for _, item := range a.array(0) {
		if !contains(unique, item) {
			unique = append(unique, item)
		}
	}
	return unique
}

func base64Decode(a *arguments) value {
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(string(a.data(0)), "="))
	a.require(err == nil, 0, "Base64")
	return strings.ToValidUTF8(string(data), "\uFFFD")
}

func format(a *arguments) value {
	parts, ok := a.source[0].(quoted)
	if !ok {
		parts = strings.Split(a.text(0), "{}")
	}
	if !a.require(len(parts) == len(a.values), 0, "a template with one {} for each further argument") {
		return nil
	}
	var text strings.Builder
	text.WriteString(parts[0])
	for i := 1; i < len(parts); i++ {
		text.WriteString(plainText(a.values[i]))
		text.WriteString(parts[i])
	}
	return text.String()
}

// plainText writes arrays and objects as Java does, and so Step Functions.
func plainText(v value) string {
	var parts []string
	switch v := v.(type) {
	case string:
		return v
	case []value:
		for _, item := range v {
			parts = append(parts, plainText(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case *object:
		for _, key := range v.keys {
			parts = append(parts, key+"="+plainText(v.values[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return string(encode(v))
}

var hashes = map[string]func() hash.Hash{
	"MD5": md5.New, "SHA-1": sha1.New, "SHA-256": sha256.New, "SHA-384": sha512.New384, "SHA-512": sha512.New,
}

func digest(a *arguments) value {
	data, newHash := a.data(0), hashes[a.text(1)]
	if !a.require(newHash != nil, 1, "MD5, SHA-1, SHA-256, SHA-384 or SHA-512") {
		return nil
	}
	h := newHash()
	h.Write(data)
	return hex.EncodeToString(h.Sum(nil))
}

func jsonMerge(a *arguments) value {
	base, over := argumentAs[*object](a, 0, "an object"), argumentAs[*object](a, 1, "an object")
	if !a.require(a.values[2] == false, 2, "false") {
		return nil
	}
	merged := base.clone()
	for _, key := range over.keys {
		merged.set(key, over.values[key])
	}
	return merged
}

func mathRandom(a *arguments) value {
	from, to := a.integer(0), a.integer(1)
	if !a.require(from < to, 1, "greater than the first") {
		return nil
	}
	return number(from + rand.Int64N(to-from))
}

func stringSplit(a *arguments) value {
	text, separators := a.text(0), a.text(1)
	parts := []value{}
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		parts = append(parts, part)
	}
	return parts
}

func stringToJSON(a *arguments) value {
	v, err := decode([]byte(cmp.Or(strings.TrimSpace(a.text(0)), "null")))
	a.require(err == nil, 0, "JSON")
	return v
}
