package discover

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
)

// blobs reads and parses each blob once, for however many commits and paths
// have it. Asking for one that is not loaded gives a blank and notes that it is wanted;
// load then fetches all of those with one process, and the asker tries again.
type blobs struct {
	repo *git.Repo
	// loaded has nil for a blob that is wanted.
	loaded map[blobKey]*blob
	// wanted is in the order of asking, which is close to that of a pack file.
	wanted []blobKey
	// misses counts the blanks given out.
	misses int
}

type blobKey struct {
	id     string
	format tfconfig.Format
}

// verbatim is the format of a blob that is kept as text.
const verbatim tfconfig.Format = 255

type blob struct {
	file     *tfconfig.File
	text     string
	tooLarge bool
}

func newBlobs(repo *git.Repo) *blobs {
	return &blobs{repo: repo, loaded: map[blobKey]*blob{}}
}

func (b *blobs) get(id string, format tfconfig.Format) *blob {
	key := blobKey{id, format}
	found, asked := b.loaded[key]
	if found != nil {
		return found
	}
	if !asked {
		b.loaded[key], b.wanted = nil, append(b.wanted, key)
	}
	b.misses++
	return &blob{file: blank}
}

// blank is never written to.
var blank = &tfconfig.File{}

// until repeats work until it runs without asking for a blob that is not loaded.
func (b *blobs) until(ctx context.Context, work func()) error {
	for work(); len(b.wanted) > 0; work() {
		if err := b.load(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (b *blobs) load(ctx context.Context) error {
	keys := b.wanted
	ids, results := lo.Map(keys, func(key blobKey, _ int) string { return key.id }), make([]blob, len(keys))
	var parsers errgroup.Group
	parsers.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	err := b.repo.Blobs(ctx, ids, func(i int, size int64, content io.Reader) error {
		if size > stack.MaxFileSize {
			results[i] = blob{tooLarge: true, file: &tfconfig.File{Problem: &tfconfig.Problem{Line: 1, Message: sizeLimit()}}}
			return nil
		}
		data := make([]byte, size)
		_, err := io.ReadFull(content, data)
		parsers.Go(func() error {
			if format := keys[i].format; format == verbatim {
				results[i].text = string(data)
			} else {
				results[i].file = tfconfig.Parse(data, format)
			}
			return nil
		})
		return err
	})
	if err := cmp.Or(err, parsers.Wait()); err != nil {
		return err
	}
	for i, key := range keys {
		b.loaded[key] = &results[i]
	}
	b.wanted = nil
	return nil
}

func sizeLimit() string {
	return fmt.Sprintf("the file is larger than the limit of %d MiB", stack.MaxFileSize>>20)
}

// formatOf picks native or JSON syntax by a file's name, as the engines do.
func formatOf(name string, native, json tfconfig.Format) tfconfig.Format {
	if strings.HasSuffix(name, ".json") {
		return json
	}
	return native
}
