package mask

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Parts returns the lines of a secret and the strings within one that is JSON, which programs print one by one, and
// what is between its backslashes, which echo rewrites. Hiding every "}" or "true" would ruin a log, so the short ones are left out.
func Parts(secret string) (parts []string) {
	whole := strings.Trim(secret, whiteSpace)
	for _, part := range slices.Concat(strings.Split(whole, "\n"), strings.Split(whole, `\`), leaves(whole)) {
		if part = strings.Trim(part, whiteSpace); part != whole && len(part) >= Shortest {
			parts = append(parts, part)
		}
	}
	return parts
}

// forms lists the ways in which a secret commonly shows. None is blank.
func forms(secret string) []string {
	whole := strings.Trim(secret, whiteSpace)
	if whole == "" {
		return nil
	}
	all := append(escaped(whole), encoded(secret)...)
	if whole != secret {
		all = append(all, encoded(whole)...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// escaped returns text as it is, and as JSON, HCL and URLs quote it.
func escaped(text string) []string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r > 'z' || !inWord(byte(r)) }) {
		return []string{text}
	}
	all := []string{text, url.QueryEscape(text), url.PathEscape(text), url.User(text).String(),
		strings.ReplaceAll(url.QueryEscape(text), "+", "%20")}
	quoted := []string{strconv.Quote(text), strings.NewReplacer("${", "$${", "%{", "%%{").Replace(strconv.Quote(text))}
	for _, html := range []bool{true, false} {
		var b strings.Builder
		encoder := json.NewEncoder(&b)
		encoder.SetEscapeHTML(html)
		if encoder.Encode(text) == nil {
			quoted = append(quoted, strings.TrimSuffix(b.String(), "\n"))
		}
	}
	for _, q := range quoted {
		all = append(all, q[1:len(q)-1])
	}
	return all
}

// encoded returns text in base64, alone and at each alignment within longer data.
func encoded(text string) []string {
	var all []string
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		all = append(all, encoding.EncodeToString([]byte(text)))
		for shift := range 3 {
			shifted := encoding.EncodeToString(append(make([]byte, shift), text...))
			// Only these characters owe nothing to the bytes around the secret.
			from, to := (shift*8+5)/6, (shift+len(text))*8/6
			if to-from >= Shortest {
				all = append(all, shifted[from:to])
			}
		}
	}
	return all
}

// leaves returns the string values within a secret that is JSON.
func leaves(text string) []string {
	var found []string
	var walk func(any)
	walk = func(value any) {
		switch value := value.(type) {
		case string:
			found = append(append(found, value), strings.Split(value, "\n")...)
		case []any:
			for _, item := range value {
				walk(item)
			}
		case map[string]any:
			for _, item := range value {
				walk(item)
			}
		}
	}
	var document any
	if json.Unmarshal([]byte(text), &document) == nil {
		walk(document)
	}
	return found
}
