import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Lets a broker take tokens of the shapes that MSK and Google take. It checks no signature. The
 * principal is "KEY@REGION" for the one, and "SUBJECT@ACCESS_TOKEN" for the other.
 */
public class CloudTokens implements AuthenticateCallbackHandler {
    private static final Pattern MSK = Pattern.compile(
        "Action=kafka-cluster:Connect.*X-Amz-Credential=(\\w+)/\\d+/([\\w-]+)/kafka-cluster/");
    private static final Pattern GOOGLE = Pattern.compile(
        "GOOG_OAUTH2_TOKEN.*\"sub\": \"([^\"]+)\".*\\} (\\S+)");

    record Token(String value, String principalName, long lifetimeMs) implements OAuthBearerToken {
        public Set<String> scope() { return Set.of(); }
        public Long startTimeMs() { return null; }
    }

    public void configure(Map<String, ?> configs, String name, List<AppConfigurationEntry> jaas) {}

    public void close() {}

    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        if (!(callbacks[0] instanceof OAuthBearerValidatorCallback callback)) {
            throw new UnsupportedCallbackException(callbacks[0]);
        }
        String text = "";
        for (String part : callback.tokenValue().split("\\.")) {
            text += " " + new String(Base64.getUrlDecoder().decode(part), StandardCharsets.UTF_8);
        }
        for (Pattern shape : List.of(MSK, GOOGLE)) {
            Matcher found = shape.matcher(URLDecoder.decode(text, StandardCharsets.UTF_8));
            if (found.find()) {
                String principal = found.group(1) + "@" + found.group(2);
                long end = System.currentTimeMillis() + 900_000;
                callback.token(new Token(callback.tokenValue(), principal, end));
                return;
            }
        }
        callback.error("invalid_token", null, null);
    }
}
