package issuer

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/store"
)

const (
	keyPartition = "issuer-keys"
	keyBits      = 2048
)

// Kept is the keys of an embedded deployment, which live in its records.
type Kept struct {
	Records store.Records
	Names   []string
	// Prunes deletes the keys that are no longer named, so that a name used again gets a new one.
	Prunes bool

	mu   sync.Mutex
	keys []Key
}

// Keys returns the named keys, and makes those that do not exist yet.
func (k *Kept) Keys(ctx context.Context) ([]Key, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.Prunes && len(k.keys) == 0 {
		if err := k.prune(ctx); err != nil {
			return nil, fmt.Errorf("deleting the issuer's old keys: %w", err)
		}
	}
	for _, name := range k.Names[len(k.keys):] {
		key, err := k.load(ctx, store.Key{Partition: keyPartition, Sort: name})
		if err != nil {
			return nil, fmt.Errorf("loading the issuer's key %s: %w", name, err)
		}
		k.keys = append(k.keys, key)
	}
	return k.keys, nil
}

func (k *Kept) load(ctx context.Context, at store.Key) (Key, error) {
	der, err := store.Upsert(ctx, k.Records, at, func(der *[]byte) error {
		if *der != nil {
			return store.ErrKeep
		}
		fresh, err := rsa.GenerateKey(rand.Reader, keyBits)
		if err == nil {
			*der = x509.MarshalPKCS1PrivateKey(fresh)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	private, err := x509.ParsePKCS1PrivateKey(der)
	return keptKey{private}, err
}

func (k *Kept) prune(ctx context.Context) error {
	records, err := k.Records.Query(ctx, store.Query{Partition: keyPartition})
	for _, record := range records {
		if !slices.Contains(k.Names, record.Key.Sort) {
			err = errors.Join(err, store.Remove(ctx, k.Records, record.Key))
		}
	}
	return err
}

type keptKey struct{ private *rsa.PrivateKey }

func (k keptKey) ID() string {
	sum := sha256.Sum256(x509.MarshalPKCS1PublicKey(&k.private.PublicKey))
	return fmt.Sprintf("%x", sum[:16])
}

func (k keptKey) Public(context.Context) (*rsa.PublicKey, error) { return &k.private.PublicKey, nil }

func (k keptKey) Sign(_ context.Context, digest []byte) ([]byte, error) {
	return rsa.SignPKCS1v15(nil, k.private, crypto.SHA256, digest)
}

// KMSKeys returns the keys in AWS KMS with those ARNs. It calls nothing, and KMS never gives out the private half.
func KMSKeys(cfg aws.Config, arns []string) []Key {
	client := kms.NewFromConfig(cfg)
	return lo.Map(arns, func(arn string, _ int) Key { return &kmsKey{client: client, arn: arn} })
}

type kmsKey struct {
	client *kms.Client
	arn    string
	// public never changes, and anyone on the internet can ask for it.
	public atomic.Pointer[rsa.PublicKey]
}

// ID is the key's own id, which tells nothing of its account.
func (k *kmsKey) ID() string { return path.Base(k.arn) }

func (k *kmsKey) Public(ctx context.Context) (*rsa.PublicKey, error) {
	if public := k.public.Load(); public != nil {
		return public, nil
	}
	out, err := k.client.GetPublicKey(ctx, &kms.GetPublicKeyInput{KeyId: &k.arn})
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParsePKIXPublicKey(out.PublicKey)
	if err != nil {
		return nil, err
	}
	public, ok := parsed.(*rsa.PublicKey)
	if !ok {
		return nil, errors.New("it is not an RSA key")
	}
	k.public.Store(public)
	return public, nil
}

func (k *kmsKey) Sign(ctx context.Context, digest []byte) ([]byte, error) {
	out, err := k.client.Sign(ctx, &kms.SignInput{
		KeyId: &k.arn, Message: digest, MessageType: types.MessageTypeDigest, SigningAlgorithm: types.SigningAlgorithmSpecRsassaPkcs1V15Sha256,
	})
	if err != nil {
		return nil, err
	}
	return out.Signature, nil
}
