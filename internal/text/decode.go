package text

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode drops a byte order mark, and converts the UTF-16 that one announces, as
// Windows editors and PowerShell write it. Text without a mark is left as it is.
func Decode[T ~string | ~[]byte](data T) T {
	// Neither decoder fails: a broken unit becomes U+FFFD.
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), []byte(data))
	return T(decoded)
}
