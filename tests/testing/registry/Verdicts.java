import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;

/** For each line "old TAB new": whether new reads old, whether old reads new, and new's spelling. */
public class Verdicts {
    public static void main(String[] arguments) throws Exception {
        try (PrintStream output = new PrintStream(arguments[1], "UTF-8")) {
            for (String line : Files.readAllLines(Path.of(arguments[0]))) {
                String[] texts = line.split("\t");
                Schema old = new Schema.Parser().parse(texts[0]);
                Schema changed = new Schema.Parser().parse(texts[1]);
                output.println(reads(changed, old) + "\t" + reads(old, changed) + "\t" + changed);
            }
        }
    }

    static boolean reads(Schema reader, Schema writer) {
        return SchemaCompatibility.checkReaderWriterCompatibility(reader, writer)
            .getResult().getIncompatibilities().isEmpty();
    }
}
