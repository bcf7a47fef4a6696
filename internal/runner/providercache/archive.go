package providercache

import (
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/stepform/stepform/internal/archive"
)

// Format is how the object store holds a package. It unpacks several times as fast
// as the zip. Its limits matter, since a package is unpacked before it can be verified.
var Format = archive.Format{
	MaxBytes: 4 << 30, MaxFiles: 1000, Plain: true,
	Compress: func(w io.Writer) (io.WriteCloser, error) {
		return zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
	},
	Decompress: func(r io.Reader) (io.ReadCloser, error) {
		decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(64<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	},
}
